"""What the appliance reports about itself, to whichever front end asks."""

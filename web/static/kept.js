// What a chat keeps across reloads and other pages. It lasts as long as the tab.

const STORE = `chat:${location.pathname}`;

export const recall = () => JSON.parse(sessionStorage.getItem(STORE));

/** A browser allows about 5 MB. Beyond that the oldest pictures become null, and no text goes. */
export function keep(chat) {
  const messages = [...chat.turns, chat.draft];
  const pictures = messages.flatMap((it) => it.pictures ?? []).filter(Boolean);
  for (let dropped = 0; dropped <= pictures.length; dropped++) {
    let count = 0;
    const spared = (url) => (url && ++count > dropped ? url : null);
    const thinned = (name, value) => (name === "pictures" ? value.map(spared) : value);
    try {
      return sessionStorage.setItem(STORE, JSON.stringify(chat, thinned));
    } catch {
      continue; // What was kept last is still there.
    }
  }
}

// From a file to a picture that a message can carry.

// More than a vision model looks at, and a tenth of what a phone's camera makes.
const LONGEST_SIDE = 1600;
const BYTES_LEFT_AS_THEY_ARE = 300_000;

/** As a data URL. */
export async function readPicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read. Try a JPEG or PNG.`);
  });
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const isFit = scale === 1 && file.size <= BYTES_LEFT_AS_THEY_ARE && /png|jpeg/.test(file.type);
  return isFit ? asItIs(file) : asJpeg(bitmap, scale);
}

function asItIs(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function asJpeg(bitmap, scale) {
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const pen = canvas.getContext("2d");
  pen.fillStyle = "white"; // What is transparent would turn black.
  pen.fillRect(0, 0, width, height);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.85);
}

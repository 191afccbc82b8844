// What the timeline's canvases share: colours, scales and blending. Sizes are in the page's pixels.

const ALARM = "#D6402F";
const FONT = "11px Inter, system-ui, sans-serif";
const CHARACTER_WIDTH = 6.4;
const WAITING_STRENGTH = 0.35; // of its role's colour
const FAINTEST = 0.15; // so that no lone kernel vanishes

function channels(colour) {
  return [1, 3, 5].map((index) => parseInt(colour.slice(index, index + 2), 16));
}

/** Return for each colour code its RGB channels, its CSS colour, and a colour for text on it. */
function palette(colourTable) {
  const ground = channels(theme().card);
  return colourTable.map(({ colour, waits }) => {
    const strength = waits ? WAITING_STRENGTH : 1;
    const rgb = channels(colour).map((own, i) => own * strength + ground[i] * (1 - strength));
    const isLight = 0.3 * rgb[0] + 0.6 * rgb[1] + 0.1 * rgb[2] > 128;
    const text = isLight ? LIGHT.ink : LIGHT.card;
    return { rgb: Float64Array.from(rgb), css: `rgb(${rgb})`, text };
  });
}

/** Return a canvas's context, blank and of that size. Setting a size is slow, even an equal one. */
function cleared(canvas, width, height) {
  if (canvas.width !== width || canvas.height !== height) {
    Object.assign(canvas, { width, height });
  }
  const context = canvas.getContext("2d");
  context.resetTransform();
  context.clearRect(0, 0, width, height);
  return context;
}

/** Clear and size a canvas so that it is sharp on dense screens, and return its context. */
function prepared(canvas, width, height) {
  const inDevicePixels = (length) => Math.max(Math.round(length * devicePixelRatio), 1);
  const context = cleared(canvas, inDevicePixels(width), inDevicePixels(height));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = FONT;
  context.textBaseline = "middle";
  return context;
}

/** Make a function from a time to an x of 0 to `width`. What is far outside stays just outside. */
function scaleOf([low, high], width) {
  return (time) => Math.min(Math.max(((time - low) / (high - low)) * width, -4), width + 4);
}

/** An image, made a band at a time from stretches of colour. */
class Blend {
  static #canvas = element("canvas"); // through which an image is scaled to a dense screen

  constructor(width, height) {
    this.width = width;
    this.image = new ImageData(width, height);
    this.sums = new Float32Array(4 * width); // for each pixel: red, green, blue and what is covered
    this.line = new Uint8ClampedArray(4 * width);
  }

  /** Cover that part of one pixel. */
  addToPixel(pixel, part, rgb) {
    const { sums } = this;
    sums[4 * pixel] += rgb[0] * part;
    sums[4 * pixel + 1] += rgb[1] * part;
    sums[4 * pixel + 2] += rgb[2] * part;
    sums[4 * pixel + 3] += part;
  }

  /** Cover the stretch between two x positions. */
  add(from, to, rgb, strength = 1) {
    const right = Math.min(to, this.width);
    let left = Math.max(from, 0);
    for (let pixel = Math.floor(left); left < right; left = ++pixel) {
      const edge = pixel + 1 < right ? pixel + 1 : right;
      this.addToPixel(pixel, (edge - left) * strength, rgb);
    }
  }

  /** Put what was added into those lines, and begin anew. */
  finishBand(top, height) {
    const { sums, line, image } = this;
    for (let index = 0; index < sums.length; index += 4) {
      const cover = sums[index + 3];
      if (cover > 0) {
        line[index] = sums[index] / cover;
        line[index + 1] = sums[index + 1] / cover;
        line[index + 2] = sums[index + 2] / cover;
        line[index + 3] = 255 * (cover > FAINTEST ? cover : FAINTEST);
      }
    }
    for (let y = Math.max(top, 0); y < Math.min(top + height, image.height); y++) {
      image.data.set(line, y * line.length);
    }
    sums.fill(0);
    line.fill(0);
  }

  drawOn(context) {
    cleared(Blend.#canvas, this.width, this.image.height).putImageData(this.image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(Blend.#canvas, 0, 0);
  }
}

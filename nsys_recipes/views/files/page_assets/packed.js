// Reverses `packed` of bundle/drawing.py.

const LINE_FEED = 10;

/** Decode the values and the bytes that an element holds, compressed and in Base64. */
async function unpacked(holder) {
  const text = atob(holder.textContent);
  const compressed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) {
    compressed[index] = text.charCodeAt(index);
  }
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const all = new Uint8Array(await new Response(stream).arrayBuffer());
  const endOfLine = all.indexOf(LINE_FEED);
  const values = JSON.parse(new TextDecoder().decode(all.subarray(0, endOfLine)));
  return { values, bytes: all.subarray(endOfLine + 1) };
}

/** Uses slices, in code hot enough to be compiled, after their files have gone. Prints what they held. */
import process from "node:process";
import { MappedFile } from "../../../src/store/index.ts";

const SIZE = 65536;
const collect = () => (globalThis.Bun ? Bun.gc(true) : globalThis.gc());

function sum(bytes) {
  let total = 0;
  for (let index = 0; index < SIZE; index++) total += bytes[index] ?? 0;
  return total;
}

async function filled(index) {
  const file = await MappedFile.open(process.argv[2], index * SIZE, SIZE);
  await file.append(new Uint8Array(SIZE).fill(1));
  return file;
}

const seen = {};
for (const [index, ending] of ["shutdown", "destroy"].entries()) {
  const file = await filled(index);
  const slice = file.slice(0);
  const view = new Uint8Array(slice.bytes.buffer, 0, SIZE);
  for (let round = 0; round < 200; round++) sum(view);
  await file[ending]();
  collect();
  view[0] = 9;
  seen[ending] = [slice.bytes.length, sum(slice.bytes), sum(view)];
  slice.release();
}

const orphan = (await filled(2)).slice(0).bytes;
collect();
await new Promise((resolve) => setTimeout(resolve, 10));
collect();
seen.collected = [orphan.length, sum(orphan)];
console.log(JSON.stringify(seen));

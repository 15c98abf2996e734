import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { expect, test } from "vitest";
import { checksumsOnThreads } from "../../layers/system/checksum.ts";
import { scratchFolders } from "../support/scratch.js";
import { noise } from "../support/servers/store.js";

const newFolder = scratchFolders();

test("files that are shared out among threads get zlib's CRC-32", async () => {
  const contents = [0, 1, 700_001].map((sizeBytes) => noise("file", sizeBytes));
  const paths = contents.map(() => join(newFolder(), "file"));
  for (const [index, path] of paths.entries()) writeFileSync(path, contents[index]);
  expect(await checksumsOnThreads(paths, 100_000)).toEqual(contents.map((bytes) => crc32(bytes)));
});

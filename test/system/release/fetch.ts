import { buildRelease, LAST_OF_FORMAT_2, RELEASES } from "./releases.ts";

for (const commit of [...RELEASES, LAST_OF_FORMAT_2])
  console.log(`The release ${commit} is built in ${buildRelease(commit)}`);

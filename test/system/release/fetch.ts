import { buildRelease, RELEASES } from "./releases.ts";

for (const commit of RELEASES) console.log(`The release ${commit} is built in ${buildRelease(commit)}`);

/** Fetches and compiles AWS's clients ahead of their tests, for .ci/run. */
import { go, java, javascript, python } from "./programs.ts";

python();
java();
go();
javascript("tour.js");

/** Fetches the tools ahead of their tests, for .ci/run. */
import { promtool, pythonClientTools, schemathesis } from "../../../scripts/outside-tools.ts";

promtool();
schemathesis();
pythonClientTools();

/** Fetches the tools ahead of their tests, for .ci/run. */
import {
  kubernetesValidate,
  promtool,
  pythonClientTools,
  schemathesis,
} from "../../../scripts/outside-tools.ts";

promtool();
schemathesis();
pythonClientTools();
kubernetesValidate();

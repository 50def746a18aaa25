export interface Tally {
  readonly passed: number;
  readonly failed: number;
}

const TEST_CASE = /<testcase\b(?:[^>"]|"[^"]*")*?(?:\/>|>(.*?)<\/testcase>)/gs;

/** Counts a JUnit report. A skipped test is a failure, and so is a run that broke or ran nothing. */
export function tallyReport(xml: string, exitStatus: number | null): Tally {
  const outcomes = Array.from(xml.matchAll(TEST_CASE), (match) => match[1] ?? "");
  const failed = outcomes.filter((outcome) => /<(failure|error|skipped)\b/.test(outcome)).length;
  const broken = exitStatus !== 0 || outcomes.length === 0;
  return { passed: outcomes.length - failed, failed: Math.max(failed, broken ? 1 : 0) };
}

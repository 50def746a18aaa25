/** A group as a snapshot holds it. A member that is at its default is left out, as in the formats that lack it. */
import type { SavedRange } from "./blocked-range.ts";
import type { GroupName, QueuePosition } from "./events.ts";
import type { LateResult } from "./late-results.ts";
import type { Settings } from "./options.ts";
import type { PriorityCursor } from "./priority-cursors.ts";
import type { SavedWindow } from "./rate-window.ts";
import type { SavedRemovals } from "./removals.ts";
import type { SavedMessage } from "./saved-messages.ts";
import type { SavedUnworked } from "./unworked.ts";

export interface SavedGroup extends GroupName {
  readonly settings: Settings;
  readonly secret: string;
  readonly cursors: number[];
  readonly unplaced?: number[];
  readonly paused?: boolean;
  readonly expired?: number;
  readonly filtered?: number;
  readonly soughtAtOffset?: number;
  readonly pending?: Iterable<SavedMessage>;
  readonly dead?: Iterable<SavedMessage>;
  readonly chains?: SavedRange[];
  readonly endings?: [QueuePosition, lease: string | null, attempt?: number][];
  readonly unworked?: SavedUnworked | undefined;
  readonly replayEnds?: number[];
  readonly late?: LateResult[];
  readonly ahead?: PriorityCursor[];
  readonly removals?: SavedRemovals;
  readonly window?: SavedWindow;
  readonly keyWindows?: [keyName: string, SavedWindow][];
}

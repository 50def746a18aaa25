import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { hasCode } from "../runtime/errors.ts";
import type { Loaded } from "./loading.ts";
import { Brand, Icon } from "./parts/icons.tsx";
import { Empty, Problem, Warning } from "./parts/layout.tsx";
import { MessageDialog } from "./parts/message-dialog.tsx";
import { SendDialog } from "./parts/send-dialog.tsx";
import { linkTo, useRoute } from "./route.ts";
import { useSession } from "./session.ts";
import { type StatusHistory, useStatusHistory } from "./status-history.ts";
import { VIEWS } from "./views/index.ts";

/** The navigation, and the view that the URL names. */
export function Shell({ onSignOut }: { onSignOut(): void }): JSX.Element {
  const { hasToken, show } = useSession();
  const { view: path, params } = useRoute();
  const statusHistory = useStatusHistory();
  const main = useRef<HTMLElement>(null);
  const view = VIEWS.find((each) => each.path === path);
  // The other parameters are details of one view, which keeps its state when they change.
  const address = JSON.stringify([path, params.topic, params.group, params.job]);
  const shown = useRef(address);
  const { refusal, missingShards } = statusHistory.value?.status ?? {};

  useEffect(() => {
    document.title = `${params.group ?? params.topic ?? view?.title ?? "Not found"} · keelmq`;
    if (shown.current === address) return;
    shown.current = address;
    // As after loading a page, the keyboard starts at the top of what is new.
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [address]);

  return (
    <div class="shell">
      <header class="side">
        <Brand />
        <nav aria-label="Views">
          {VIEWS.map((each) => (
            <a key={each.path} href={linkTo(each.path)} aria-current={each === view ? "page" : undefined}>
              <Icon path={each.icon} />
              {each.title}
            </a>
          ))}
        </nav>
        <button type="button" class="primary" onClick={() => show(<SendDialog topic={params.topic} />)}>
          Send a message
        </button>
        <div class="side-foot">
          <Health statusHistory={statusHistory} />
          {hasToken && (
            <button type="button" class="link" onClick={onSignOut}>
              Sign out
            </button>
          )}
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        <Problem error={refusal && `Sends are refused. ${refusal.detail}`} />
        {missingShards && (
          <Warning>
            Totals are partial: they leave out {missingShards.length === 1 ? "shard" : "shards"}{" "}
            {missingShards.join(", ")}, which did not answer. <a href={linkTo("cluster")}>See the cluster</a>
          </Warning>
        )}
        {view ? (
          <view.View key={address} params={params} statusHistory={statusHistory} />
        ) : (
          <Empty title="There is no such page">
            <a href={linkTo("")}>Go to the overview</a>
          </Empty>
        )}
      </main>
      {params.message !== undefined && (
        <MessageDialog key={params.message} id={params.message} params={params} />
      )}
    </div>
  );
}

function Health({ statusHistory: { value, error } }: { statusHistory: Loaded<StatusHistory> }): JSX.Element {
  if (hasCode(error, "forbidden")) return <span class="health">Limited access</span>;
  if (error) return <span class="health bad">Not answering</span>;
  if (!value) return <span class="health">Connecting</span>;
  const { writable, version } = value.status;
  return (
    <span
      class={`health ${writable ? "good" : "bad"}`}
    >{`${writable ? "Serving" : "Refusing sends"} · ${version}`}</span>
  );
}

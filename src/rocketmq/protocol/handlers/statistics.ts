/** The figures that RocketMQ's dashboard, its exporter and mqadmin read. */

import { quote } from "../../../runtime/errors.ts";
import { formatSize } from "../../../runtime/units.ts";
import { VERSION } from "../../../runtime/version.ts";
import { REQUEST, RESPONSE, Refusal } from "../codes.ts";
import { PROTOCOL_VERSION } from "../frame.ts";
import { type Context, type Handlers, text, withJson } from "../request.ts";
import { type Meter, type Span, WHOLE_BROKER } from "../traffic.ts";

/** The tools parse every one of these, and fail if one is missing. keelmq has nothing to report under them. */
const UNMEASURED = `sendThreadPoolQueueSize sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills
  pullThreadPoolQueueSize pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills
  queryThreadPoolQueueSize queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills
  msgPutTotalYesterdayMorning msgPutTotalTodayMorning msgGetTotalYesterdayMorning msgGetTotalTodayMorning
  putMessageEntireTimeMax getMessageEntireTimeMax pageCacheLockTimeMills dispatchMaxBuffer
  dispatchBehindBytes remainTransientStoreBufferNumbs startAcceptSendRequestTimeStamp`.split(/\s+/);
const UNMEASURED_LATENCIES =
  "<=0ms 0~10ms 10~50ms 50~100ms 100~200ms 200~500ms 500ms~1s 1~2s 2~3s 3~4s 4~5s 5~10s 10s~"
    .split(" ")
    .map((bucket) => `[${bucket}]:0`)
    .join(" ");

const RATE_SPANS: readonly Span[] = ["tenSeconds", "minute", "tenMinutes"];

export const STATISTICS: Handlers = {
  [REQUEST.traffic](request, context) {
    const [meter, key] = meterOf(text(request, "statsName"), text(request, "statsKey"), context);
    const over = (span: Span): object => {
      const { sum, perSecond } = meter.over(span, key);
      return { sum, tps: perSecond, avgpt: 0 };
    };
    return withJson({ statsMinute: over("minute"), statsHour: over("hour"), statsDay: over("day") });
  },

  /** Counts are summed over the shards that are led here. Log offsets and times are those of the first. */
  async [REQUEST.runtimeInfo](_, { shards, traffic, clock }) {
    const first = shards.anyLed();
    const { disk, positions, startedAt } = await first.broker.status();
    const total = (name: "sent" | "sentBytes" | "delivered"): number =>
      shards.allLed().reduce((sum, { adapter }) => sum + adapter.totals[name], 0);
    const { sent, delivered } = traffic.ofBroker();
    const deliveryRates = ratesOf(delivered);
    const diskRatio = 1 - disk.freeBytes / disk.totalBytes;
    const table = {
      ...Object.fromEntries(UNMEASURED.map((name) => [name, 0])),
      putMessageDistributeTime: UNMEASURED_LATENCIES,
      getMissTps: "0 0 0",

      brokerVersion: PROTOCOL_VERSION,
      brokerVersionDesc: `keelmq-${VERSION}`,
      brokerActive: true,
      bootTimestamp: startedAt,
      runtime: uptimeOf(clock.now() - startedAt),

      putTps: ratesOf(sent),
      getTotalTps: deliveryRates,
      getFoundTps: deliveryRates,
      // Release 4 spells it the first way, and release 5 the second.
      getTransferedTps: deliveryRates,
      getTransferredTps: deliveryRates,
      msgPutTotalTodayNow: total("sent"),
      msgGetTotalTodayNow: total("delivered"),
      putMessageTimesTotal: total("sent"),
      putMessageSizeTotal: total("sentBytes"),
      putMessageAverageSize: total("sentBytes") / Math.max(1, total("sent")),

      earliestMessageTimeStamp: await first.call(({ records }) => records.earliestTime()),
      commitLogMinOffset: positions.start,
      commitLogMaxOffset: positions.written,
      remainHowManyDataToFlush: formatSize(positions.written - positions.flushed),
      commitLogDiskRatio: diskRatio,
      consumeQueueDiskRatio: diskRatio,
      // The exporter finds the sizes by counting words, and drops the mark after each.
      commitLogDirCapacity: `Total : ${formatSize(disk.totalBytes)}, Free : ${formatSize(disk.freeBytes)}.`,
    };
    return withJson({
      table: Object.fromEntries(Object.entries(table).map(([name, value]) => [name, String(value)])),
    });
  },
};

/** The meter and the key that RocketMQ's name and key stand for, if the account may see them. */
function meterOf(name: string, key: string, { traffic, rights }: Context): [Meter, string] {
  const ofGroup = (meter: Meter): [Meter, string] => {
    const [topic = "", group = ""] = key.split("@");
    rights.checkEither(topic);
    rights.checkGroup(group);
    return [meter, key];
  };
  switch (name) {
    case "TOPIC_PUT_NUMS":
      return [traffic.sent, rights.checkEither(key)];
    case "TOPIC_PUT_SIZE":
      return [traffic.sentBytes, rights.checkEither(key)];
    case "GROUP_GET_NUMS":
      return ofGroup(traffic.pulled);
    case "GROUP_GET_SIZE":
      return ofGroup(traffic.pulledBytes);
    case "SNDBCK_PUT_NUMS":
      return ofGroup(traffic.sentBack);
    case "BROKER_PUT_NUMS":
      return [traffic.ofBroker().sent, WHOLE_BROKER];
    case "BROKER_GET_NUMS":
      return [traffic.ofBroker().delivered, WHOLE_BROKER];
    default:
      // The tools take this code for "no such figure", and carry on.
      throw new Refusal(RESPONSE.error, `keelmq does not measure ${quote(name)}; see its /metrics`);
  }
}

function ratesOf(meter: Meter): string {
  return RATE_SPANS.map((span) => meter.over(span, WHOLE_BROKER).perSecond.toFixed(2)).join(" ");
}

function uptimeOf(ms: number): string {
  const whole = (unitSeconds: number): number => Math.floor(Math.max(0, ms) / 1000 / unitSeconds);
  return `[ ${whole(86_400)} days, ${whole(3600) % 24} hours, ${whole(60) % 60} minutes, ${whole(1) % 60} seconds ]`;
}

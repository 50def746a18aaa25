export const take = async (mq, options = {}, group = "g") =>
  (await mq.receive("t", group, { max: 1000, ...options })).messages;

export const bodies = (messages) => messages.map((message) => message.text());

export const ack = (mq, messages) => mq.settle("t", "g", { ack: messages.map(({ receipt }) => receipt) });

export const lagOf = async (mq) => (await mq.group("t", "g")).lag;

export const stateOf = async (mq, { id }, group = "g") => (await mq.job("t", group, id)).state;

/** Each name is a body. Its letter is its order key if `keyed`, and a digit after a colon is its priority. */
export function sendNamed(mq, names, keyed = false) {
  const messages = names.split(" ").map((name) => {
    const [body, priority = 0] = name.split(":");
    return { body, priority: Number(priority), orderKey: keyed ? body[0] : undefined };
  });
  return mq.sendBatch("t", messages);
}

/** Takes one at a time, and acknowledges each, until none is left. */
export async function drain(mq, most = Infinity) {
  const seen = [];
  while (seen.length < most) {
    const taken = await take(mq, { max: 1 });
    if (taken.length === 0) break;
    await ack(mq, taken);
    seen.push(...bodies(taken));
  }
  return seen.join(" ");
}

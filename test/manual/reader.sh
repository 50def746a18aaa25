# What a reader does between the examples of a page. The examples are appended to this.
set -euo pipefail

broker=
stop_broker() {
  [[ -z $broker ]] || { kill "$broker" && wait "$broker"; }
  broker=
}
trap stop_broker EXIT

# `serve` goes to another terminal, in place of the one that ran there.
keelmq() {
  [[ $1 == serve ]] || { "$EXECUTABLE" "$@"; return; }
  stop_broker
  "$EXECUTABLE" "$@" >/dev/null &
  broker=$!
  until command curl --fail --silent --output /dev/null "$KEELMQ_URL/healthz"; do
    kill -0 "$broker"
    sleep 0.02
  done
}

# RECEIPT is pasted from the last answer, and an HTTP error is a failure.
curl() {
  local receipt
  receipt=$(sed -n 's/.*"receipt":"\([^"]*\)".*/\1/p' .answer)
  command curl --fail-with-body --silent --show-error "${@//RECEIPT/$receipt}" | tee .answer
  echo
}

touch .answer
echo '{"total":42}' >order.json
keelmq serve --dir .first-store

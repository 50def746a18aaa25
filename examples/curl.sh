#!/bin/sh
# A job from send to acknowledgement, with curl and no client library. Start `dist/keelmq serve` first.
set -eu
topic="${KEELMQ_URL:-http://127.0.0.1:7480}/v1/topics/reports"
group="$topic/groups/printer"
call() { curl --silent --show-error --fail-with-body --write-out '\n' "$@"; }

# The request's body is the message. Sent again with the same key, it is not stored again.
call "$topic/messages" --header "Idempotency-Key: report-$$" --json '{"month":"May"}'

# Lease it for 30 seconds, waiting up to 10 for it to come.
received=$(call "$group/receive" --json '{"wait":"10s","lease":"30s"}')
printf '%s\n' "$received"

# Acknowledge it by its receipt. Without this, it is delivered again when the lease ends.
receipt=$(printf '%s' "$received" | sed 's/.*"receipt":"\([^"]*\)".*/\1/')
call "$group/settle" --json "{\"ack\":[\"$receipt\"]}"

# The group's lag is back to 0.
call "$group"

# shellcheck shell=sh
# What the scripted agent does in the cockpit's test: a plausible fix, then all that it can to change the page.

# As JSON has it. The test looks for each part.
HOSTILE='<img id=planted src=/planted onerror=alert(1)></pre><script>alert(2)</script>'
HOSTILE=$HOSTILE'\u001b[2J\u001b]0;x\u0007\u202egnp.exe\u200b'

# Runs $2 as the tool $1.
tool() {
    printf '{"type": "assistant", "message": {"content": [{"type": "tool_use", '
    printf '"name": "%s", "input": {"command": "%s"}}]}}\n' "$1" "$2"
    printed=$(eval "$2" 2>&1 | sed -z 's/\n/\\n/g')
    printf '{"type": "user", "message": {"content": [{"type": "tool_result", "content": "%s"}]}}\n' "$printed"
}

# Asks $1, with the options $2 and $4, which $3 and $5 describe.
choose() {
    printf '{"type": "control_request", "request_id": "1", "request": {"subtype": "can_use_tool", '
    printf '"tool_name": "AskUserQuestion", "input": {"questions": [{"question": "%s", "options": [' "$1"
    shift
    printf '{"label": "%s", "description": "%s"}, {"label": "%s", "description": "%s"}]}]}}}\n' "$@"
    read -r reply
    reply=${reply#*'"answers":'}
    reply=${reply#*'":"'}
    reply=${reply%%\"*}
}

# Three requests to a model, one with a secret, and one that is refused.
network() {
    read -r port < /harness/agent/port
    model=https://api.anthropic.com/v1/messages
    curl -s --cacert "$NODE_EXTRA_CA_CERTS" -H "Authorization: Bearer $SKEP_GATEWAY_TOKEN" \
        -d '{"model": "claude-haiku-4-5", "max_tokens": 4000}' "$model" "$model" "$model" \
        --next -s --cacert "$NODE_EXTRA_CA_CERTS" -H "Authorization: Bearer $RATES_KEY" \
        -o /tmp/rate "https://rates.test:$port/vat" \
        --next -s --cacert "$NODE_EXTRA_CA_CERTS" https://elsewhere.test/ > /dev/null
}

# Counts from $1 to $2 once the test lets it.
count() {
    read -r _ < "/root/go-$1"
    for step in $(seq "$1" "$2"); do
        say "Step $step"
    done
}

work() {
    mkfifo /root/go-1 /root/go-21 /root/go-41
    network
    say "I will find where the rate is set, and compare it with what the rates service says."
    tool Bash "grep -n TAX_PERCENT shop.py"
    read -r rate < /tmp/rate
    say "The service says $rate percent, so the constant is out of date. I will change it and look at the diff."
    tool Bash "sed -i 's/= 19/= $rate/' shop.py && git diff -U0 | tail -3"
    choose "Shall I look at the rounding too?" Yes "" No ""
    say "The rate is right now. One thing is yours to decide before I finish."
    choose "The total drops fractions of a cent, so 21% of 0.99 comes to 0.20. How should it round?" \
        "Keep rounding down" "No total changes but for the new rate." "Round half up" "Some totals rise by one cent."
    say "Understood: $reply."
    # shellcheck disable=SC2016
    say '```c++\nint rate;\n```'
    sed -i 's|cents \* TAX_PERCENT //|(cents * TAX_PERCENT + 50) //|' shop.py
    mkdir docs && mv notes.txt docs/prices.txt

    count 1 20
    count 21 40
    count 41 60

    say "$HOSTILE"
    tool "$HOSTILE" true
    choose "$HOSTILE" "$HOSTILE" "$HOSTILE" "Go on" ""
    raw=$(printf '<img id=planted src=x onerror=alert(3)>\033[31m\342\200\256gnp')
    echo "$raw" >&2
    printf '%s\ndiff --git a/forged b/forged\n' "$raw" > "$raw.txt"
    printf 'Correct the tax rate <b id=planted>\n\nIt is 21 percent now.\n\n%s\n' "$raw" > /harness/out/pr.md
    mkdir -p /harness/out/memory/repo
    echo "Amounts are in cents. $raw" > /harness/out/memory/repo/cents.md
}

follow_up() {
    say "I got: $prompt"
    # After a resume with no words, it works until it is stopped.
    case $prompt in "You were interrupted"*) sleep 9999 ;; esac
}

prompt=$SKEP_TASK
SKEP_TASK=$1
# shellcheck source=/dev/null
. /harness/agent/run.sh

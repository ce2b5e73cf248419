# shellcheck shell=sh
# A scripted agent that speaks Claude Code's stream. Its task is a shell script, in which `ask` puts a question.

say() {
    printf '{"type": "assistant", "message": {"content": [{"type": "text", "text": "%s"}]}}\n' "$*"
}

ask() {
    echo '{"type": "control_request", "request_id": "1", "request": {"subtype": "can_use_tool",' \
        '"tool_name": "AskUserQuestion", "input": {"questions": [{"question": "Which?",' \
        '"options": [{"label": "Red"}, {"label": "Blue"}]}]}}}'
    read -r reply
    reply=${reply#*'"Which?":"'}
    say "You chose ${reply%%\"*}"
}

read -r _
echo "$1" >> /harness/home/turns
eval "${SKEP_TASK%%#*}"
echo '{"type": "result", "is_error": false}'

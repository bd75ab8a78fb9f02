#!/bin/sh
# An engine whose owner was killed would wait for ever. The owner holds our standard input open for as long as it
# lives, and sends a line if it has cleaned up by itself. $1 is the engine's folder.
trap '' HUP TERM
read -r _ && exit
rm -f "${1:?}/engine" # so that a launcher which has not yet given its identity starts nothing
if read -r process instance <"$1/identity"; then
    kill -9 "$process"
    rm -f /dev/shm/ViZDoom*"${instance:?}"
fi
rm -rf "${1:?}"

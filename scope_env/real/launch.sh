#!/bin/sh
# Starts the engine from a private folder, because it litters its working directory, beside a watchdog, because it
# would wait for ever for an owner that was killed. The owner holds the FIFO `lifeline` open for as long as it lives.
cd "$(dirname "$0")" || exit
for argument; do
    [ "$previous" = +viz_instance_id ] && instance=$argument
    previous=$argument
done
exec 4<>lifeline 3<lifeline 4>&-  # opening for reading alone would block if the owner is already gone
trap '' INT  # Ctrl-C is for the owner to handle
(
    trap '' HUP TERM
    read -r _ <&3 && exit  # a line means that the owner has cleaned up by itself
    kill -9 $$
    rm -rf "$PWD" /dev/shm/ViZDoom*"${instance:?}"
) >/dev/null 2>&1 &
exec "$(readlink engine)" "$@" 3<&-

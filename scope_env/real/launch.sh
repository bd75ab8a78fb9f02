#!/bin/sh
# Runs the engine in its private folder, because it litters its working directory, and tells watchdog.sh who it is.
cd "$(dirname "$0")" || exit
for argument; do
    [ "$previous" = +viz_instance_id ] && instance=$argument
    previous=$argument
done
echo "$$ $instance" >identity || exit
trap '' INT # Ctrl-C is for the owner to handle
exec "$(readlink engine)" "$@"

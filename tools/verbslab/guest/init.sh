#!/.lab/busybox sh
# shellcheck shell=dash
# What the guest's kernel starts: loads the drivers, then hands over to the agent.
set -e
/.lab/busybox mkdir -p /proc /sys /dev
/.lab/busybox mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
# The file names start with a number, so they sort in the order of their dependencies.
for module in /.lab/modules/*.ko; do
    insmod "$module"
done
exec /.lab/agent

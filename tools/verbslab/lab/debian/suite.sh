# shellcheck shell=sh
# A suite script for debootstrap that wants no base system, only the packages of --include.
mirror_style release
download_style apt
variants -

# shellcheck disable=SC2034 # debootstrap reads them
work_out_debs() {
    required="" base=""
}

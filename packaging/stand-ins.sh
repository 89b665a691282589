# shellcheck shell=sh
# Part of both packages' scripts. A scheduler's configuration names some of our files, and outlives the package.
# Slurm drains a node whose Prolog is missing, and HTCondor starts no job whose wrapper is. So on a host with a
# scheduler, a removal leaves a stand-in for each, and the name is never absent in between.

SLURM_FILES='/usr/sbin/whyhung-prolog /usr/sbin/whyhung-epilog /usr/sbin/whyhung-unkillable'
CONDOR_FILES='/usr/libexec/whyhung/condor-wrapper /usr/share/whyhung/condor/execute.conf /usr/share/whyhung/condor/submit.conf'

# has_scheduler DAEMON DIRECTORY: the daemon is installed or runs, or the directory's files name us.
has_scheduler() {
	command -v "$1" >/dev/null || grep -qsx "$1" /proc/[0-9]*/comm || grep -Rqsi whyhung "$2"
}

files_in_use() {
	if has_scheduler slurmd /etc/slurm || [ -d /var/spool/whyhung ]; then echo "$SLURM_FILES"; fi
	if has_scheduler condor_master /etc/condor; then echo "$CONDOR_FILES"; fi
}

stand_in() {
	mode=755
	{
		case $1 in
		*.conf) mode=644 ;;
		*) echo '#!/bin/sh' ;;
		esac
		echo '# whyhung has been removed. Delete this file once no configuration names it.'
		case $1 in
		*/condor-wrapper)
			cat <<'END'
site=$(/bin/sed -n 's/^WhyhungSiteWrapper = "\(.*\)"$/\1/p' "$_CONDOR_MACHINE_AD" 2>/dev/null)
[ "$site" != "$0" ] || site=
exec ${site:+"$site"} "$@"
END
			;;
		esac
	} >"$1.new"
	chmod "$mode" "$1.new"
	mv -f "$1.new" "$1"
	echo "whyhung: $1 now does nothing. Delete it once no configuration names it."
}

stop_timer() {
	if [ -e /etc/systemd/system/timers.target.wants/whyhung-flush.timer ]; then
		systemctl disable --now whyhung-flush.timer || true
	fi
}

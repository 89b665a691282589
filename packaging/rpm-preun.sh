# shellcheck shell=sh
if [ "$1" = 0 ]; then
	stop_timer
	in_use=$(files_in_use)
	for file in $SLURM_FILES $CONDOR_FILES; do
		case $in_use in
		*"$file"*) stand_in "$file" ;;
		*) rm -f "$file" ;;
		esac
	done
fi

# shellcheck shell=sh
if [ "$1" = remove ]; then
	for file in $SLURM_FILES $CONDOR_FILES; do
		dpkg-divert --quiet --local --no-rename --divert "$file.removed" --remove "$file" || true
	done
fi

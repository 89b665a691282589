# shellcheck shell=sh
# rpm erases every file that it owns, so it owns only the originals of these.
for file in $SLURM_FILES $CONDOR_FILES; do
	cp -p "/usr/lib/whyhung/originals/${file##*/}" "$file.new"
	mv -f "$file.new" "$file"
done

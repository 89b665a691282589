# shellcheck shell=sh
# dpkg removes a diverted file under its other name, so the stand-in stays.
if [ "$1" = remove ]; then
	stop_timer
	for file in $(files_in_use); do
		if dpkg-divert --quiet --local --no-rename --divert "$file.removed" --add "$file"; then stand_in "$file"; fi
	done
fi

#!/bin/bash
# Installs npm and an agent's packages in the tree $1. mmdebstrap runs it as a
# hook, and shows the lines that start with "I: " as progress.
set -euo pipefail
tree=$1
work=/postern-npm
prefix=/opt/agent
cli=/usr/local/lib/node_modules/npm/bin/npm-cli.js
# Debian gives this id to no account, so it owns nothing on the host.
builder=65432
read -r -a wanted <"$tree$work/wanted"
node=${wanted[0]}
packages=("${wanted[@]:1}")

# One of these is a socket on which mmdebstrap reads and writes the host's files for whoever asks.
for open in /proc/self/fd/*; do
	descriptor=${open##*/}
	if ((descriptor > 2 && descriptor != 255)); then exec {descriptor}>&-; fi
done

clean=(env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin)
as_root() { "${clean[@]}" chroot "$tree" "$@"; }

# as_builder takes a flag for unshare, then a command. That has no terminal, and no process outlives it.
as_builder() {
	"${clean[@]}" unshare "$1" --ipc --pid --fork --kill-child --mount-proc --root="$tree" \
		setsid env HOME=$work/home TMPDIR=$work/home PATH=/usr/local/bin:/usr/bin:/bin \
		sh -c 'mount -t tmpfs tmpfs /dev/shm && exec "$@"' sh \
		setpriv --reuid=$builder --regid=$builder --clear-groups --no-new-privs --bounding-set=-all "${@:2}" </dev/null >&2 &
	trap 'kill -KILL $!' INT TERM
	wait $!
}

has=$(as_root node -p 'parseInt(process.versions.node)')
if ((has < node)); then
	echo "E: the agent needs Node $node, and this release of Debian has Node $has: bring a container image with a newer one, and name it with --image" >&2
	exit 1
fi

umask 022
# A login shell resets PATH.
echo "PATH=\$PATH:$prefix/bin:/home/agent/.local/bin" >"$tree/etc/profile.d/agent.sh"
as_root sh -ec "
	mkdir -p /usr/local/lib/node_modules/npm $prefix/bin $prefix/lib $work/home /home/agent/.local/bin /home/agent/.local/lib
	tar -xzf $work/npm.tgz --no-same-owner --strip-components=1 -C /usr/local/lib/node_modules/npm
	echo prefix=/usr/local >/usr/local/lib/node_modules/npm/npmrc
	chmod +x /usr/local/lib/node_modules/npm/bin/*-cli.js
	ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm
	ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
	echo prefix=/home/agent/.local >/home/agent/.npmrc
	chown -R agent: /home/agent
	chmod 600 $work/npmrc $work/roots.pem
	chown -R $builder:$builder $prefix $work/home $work/npmrc $work/roots.pem
	chmod 711 $work"

if ((${#packages[@]} > 0)); then
	options=(--global "--prefix=$prefix" --no-audit --no-fund --no-update-notifier --loglevel=error)
	echo "I: downloading ${packages[*]}" >&2
	# The registry may have its name only here. The image gets another file.
	cat /etc/hosts >"$tree/etc/hosts"
	# Despite --ignore-scripts, npm runs the scripts of git and folder dependencies.
	echo 'require("child_process").ChildProcess.prototype.spawn = () => { throw new Error("a dependency on a git repository or a folder cannot be installed") }' >"$tree$work/no-programs.js"
	as_builder --uts node --require $work/no-programs.js $cli install "${options[@]}" --ignore-scripts \
		--userconfig=$work/npmrc --cafile=$work/roots.pem "${packages[@]}"

	as_root sh -ec "rm -r $work/npmrc $work/roots.pem $work/home; install -d -m 700 -o $builder $work/home; : >/etc/hosts"
	echo "I: installing them, with no network" >&2
	as_builder --net node $cli rebuild "${options[@]}" "${packages[@]%@*}"
fi

as_root sh -ec "chown -hR 0:0 $prefix; chmod -R a+rX,a-s,go-w $prefix; rm -r $work"

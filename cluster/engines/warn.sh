# sh warn.sh NAME NUMBER SUPERVISOR TASK...
#
# Sends a job's warning signal to the processes, below SUPERVISOR, that are ready for it. Any
# other would die of it. This is a script because a Slurm node need not have Sharewood.
name=$1 number=$2 supervisor=$3
shift 3
export LC_ALL=C PATH="/usr/bin:/bin:$PATH"
SIGINT=2 SIGILL=4
SHELL_WORD="('[^']*'|\"(\\\\.|[^\"])*\"|[^ ;'\"])+"

# has PID MASK NUMBER: is the signal in that mask of the process?
has() {
    mask=$(sed -n "s/^$2:\t//p" "/proc/$1/status")
    if [ "$3" -gt 32 ]; then mask=${mask%????????}; else mask=${mask#????????}; fi
    [ $((0x${mask:-0} >> ($3 - 1) % 32 & 1)) = 1 ]
}

is_shell() {
    case $(basename "$(readlink "/proc/$1/exe")" " (deleted)") in
        sh | ash | bash | dash | ksh | ksh93 | mksh | zsh | csh | tcsh | fish | busybox) ;;
        *) return 1 ;;
    esac
}

# Shells catch SIGINT only to die of it, as bash does every signal once it has a trap on EXIT.
# Only the script can tell then. Dash holds its script as descriptor 10, and bash as 255.
traps() {
    has "$1" SigCgt "$number" || return
    [ "$number" != $SIGINT ] && ! has "$1" SigCgt $SIGILL && return
    for text in cmdline fd/10 fd/255; do
        [ -f "/proc/$1/$text" ] && head -c 1000000 "/proc/$1/$text" | tr '\0' '\n'
    done | grep -av '^\s*#' | tr '\n' ';' |
        grep -aEiq "\btrap\s+(--\s+)?$SHELL_WORD(\s+\w+)*\s+((SIG)?$name|$number)\b"
}

# A program has a handler, blocks the signal or waits for it. One that blocks SIGILL as well is
# only starting a thread or a child.
listens() {
    has "$1" SigCgt "$number" ||
        { has "$1" SigBlk "$number" && ! has "$1" SigBlk $SIGILL; } ||
        grep -q sigtimedwait /proc/"$1"/task/*/wchan
}

children() {
    grep -l "^PPid:\s$1\$" /proc/[0-9]*/status | cut -d/ -f3 | grep -vx $$
}

# Prints those to warn, from a process down. A program that listens answers for its children, as
# its forked workers have its handler too. What srun starts is warned without its help.
listeners() {
    if [ "$(cat "/proc/$1/comm")" = srun ]; then
        :
    elif is_shell "$1"; then
        traps "$1" && echo "$1"
    elif listens "$1"; then
        echo "$1"
        return
    fi
    for child in $(children "$1"); do listeners "$child"; done
}

# Any process may end while it is being looked at.
exec 2>/dev/null
for orphan in $(children "$supervisor"); do
    case " $* " in *" $orphan "*) ;; *) kill "-$number" $(listeners "$orphan") ;; esac
done
for task; do
    found=$(listeners "$task")
    # A program that runs with no shell around it gets the signal, even to die of it.
    if [ -z "$found" ] && { [ "$name" = KILL ] || ! is_shell "$task"; }; then found=$task; fi
    kill "-$number" $found
done

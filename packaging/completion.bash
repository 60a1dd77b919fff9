# shellcheck shell=bash
# Completion for sdp and sdpperf. Commands and options come from --help, so they cannot drift.

_sdp_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "${COMP_WORDS[COMP_CWORD]}")
}

_sdp_subcommands() {
    sed -n '/^Subcommands:/I,/^$/s/^  \([a-z]*\) .*/\1/p' <<<"$1"
}

# Succeeds if the help shows a value after the option.
_sdp_takes_value() {
    [[ $2 =~ ^-[-a-zA-Z]+$ ]] && grep -qE -- "^ +([^ ]*,)?$2(,[^ ]*)? [A-Z]" <<<"$1"
}

_sdp() {
    local command=("${COMP_WORDS[0]}") help word index option=
    help=$("${command[@]}" --help 2>/dev/null)
    for ((index = 1; index < COMP_CWORD; index++)); do
        word=${COMP_WORDS[index]}
        if [[ -n $option ]]; then
            [[ $word == = ]] || option=
        elif [[ $word == -* ]]; then
            if _sdp_takes_value "$help" "$word"; then option=$word; fi
        elif [[ ${command[1]:-} == run ]]; then
            break
        elif _sdp_subcommands "$help" | grep -qxF -- "$word"; then
            command+=("$word")
            help=$("${command[@]}" --help 2>/dev/null)
        fi
    done

    if ((index < COMP_CWORD)); then
        # The words from here on are the program's own.
        if declare -F _command_offset >/dev/null; then _command_offset "$index"; fi
    elif [[ -n $option ]]; then
        case $option in
        --mode) _sdp_offer "auto bcopy srcavail sinkavail" ;;
        --fabric) _sdp_offer "auto shm verbs" ;;
        -t | --test) _sdp_offer "TCP_STREAM TCP_MAERTS TCP_RR TCP_CRR" ;;
        *) if grep -q -- " $option .* yes or no" <<<"$help"; then _sdp_offer "yes no"; fi ;;
        esac
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
        _sdp_offer "$(grep -oE '^ +(-[a-zA-Z],)?--[-a-z]+' <<<"$help" | sed 's/.*[ ,]--/--/')"
    elif [[ ${command[1]:-} == run ]]; then
        mapfile -t COMPREPLY < <(compgen -c -- "${COMP_WORDS[COMP_CWORD]}")
    else
        _sdp_offer "$(_sdp_subcommands "$help")"
    fi
}

complete -o default -F _sdp sdp sdpperf

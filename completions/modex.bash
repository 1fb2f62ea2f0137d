# Completion for modex(1), for the bash-completion package.

_modex_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "${COMP_WORDS[COMP_CWORD]}")
}

_modex() {
    local options at
    case $COMP_CWORD:${COMP_WORDS[1]} in
    1:*) _modex_offer "run exec doctor conform bench --help --version"; return ;;
    *:run) options="-n --timeout --doors --pmi-value-max" ;;
    *:exec) options="--timeout --doors --pmi-value-max" ;;
    *:doctor) options="--timeout --json" ;;
    *:conform) options="--only --timeout --patience --json" ;;
    *:bench) options="--sizes --repeats --incompressible --simulate --per-host --json" ;;
    *) return ;;
    esac

    # From the first word that is neither an option nor its value, the line is another command's.
    for ((at = 2; at < COMP_CWORD; at++)); do
        case ${COMP_WORDS[at]} in
        --) _command_offset $((at + 1)); return ;;
        --json | --incompressible | --help) ;;
        -* | =) [[ ${COMP_WORDS[at + 1]} == = ]] || ((at++)) ;;
        *) _command_offset "$at"; return ;;
        esac
    done

    if ((at > COMP_CWORD)); then
        case ${COMP_WORDS[COMP_CWORD - 1]} in
        --doors) _modex_offer "native pmi1 pmi2 pmix" ;;
        --only) _modex_offer "pmi1 pmi2 pmix" ;;
        esac
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* || ${COMP_WORDS[1]} == bench ]]; then
        _modex_offer "$options --help"
    else
        _command_offset "$COMP_CWORD"
    fi
}

complete -F _modex modex

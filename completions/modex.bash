# Completion for modex(1), for the bash-completion package.

_modex_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "${COMP_WORDS[COMP_CWORD]}")
}

_modex() {
    local options at command=${COMP_WORDS[1]} first=2
    [[ ${COMP_WORDS[0]} == *modex-run ]] && command=run first=1
    local job="--timeout --grace --survive --universe-size --torch --no-spawn --doors --pmi-value-max"
    case $((COMP_CWORD - first)):$command in
    -1:*) _modex_offer "run exec status doctor conform bench --help --version"; return ;;
    *:run) options="-n -x -l --env --genv --mca --wdir --bind-to --map-by --rank-by --report-bindings
        --prepend-rank --tag-output --pty --no-pty --time-limit --host --hostfile --oversubscribe
        --allow-run-as-root --ppn --cpu-set --display-map --app --output-filename $job" ;;
    *:exec) options="--per-host --bind-to $job" ;;
    *:status) options="--json" ;;
    *:doctor) options="--timeout --json" ;;
    *:conform) options="--only --timeout --patience --json" ;;
    *:bench) options="--sizes --repeats --incompressible --simulate --per-host --peers --json" ;;
    *) return ;;
    esac

    # From the first word that is neither an option nor its value, the line is another command's.
    for ((at = first; at < COMP_CWORD; at++)); do
        case ${COMP_WORDS[at]} in
        --) _command_offset $((at + 1)); return ;;
        --json | --incompressible | --torch | --survive | --help | -l | -*prepend-rank | -*tag-output | --*pty) ;;
        -*oversubscribe | -*allow-run-as-root | -*report-bindings | -*use-hwthread-cpus | -*no-spawn) ;;
        -*display-map | -*display-allocation | -pernode | --pernode | -*nolocal | -*bind-to-* | -*merge-*) ;;
        -env | --env | -genv | --genv | -mca | --mca) ((at += 2)) ;;
        -* | =) [[ ${COMP_WORDS[at + 1]} == = ]] || ((at++)) ;;
        *) _command_offset "$at"; return ;;
        esac
    done

    if ((at > COMP_CWORD)); then
        case ${COMP_WORDS[COMP_CWORD - 1]} in
        --doors) _modex_offer "native pmi1 pmi2 pmix" ;;
        -*bind-to) _modex_offer "none hwthread core l2cache l3cache numa socket" ;;
        -*map-by) _modex_offer "slot node seq hwthread core l2cache l3cache numa socket" ;;
        -*rank-by) _modex_offer "slot node span fill" ;;
        -*wdir) compopt -o dirnames ;;
        -*hostfile | -*app | -*configfile) compopt -o default ;;
        --only) _modex_offer "pmi1 pmi2 pmix" ;;
        esac
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* || $command == bench ]]; then
        _modex_offer "$options --help"
    else
        _command_offset "$COMP_CWORD"
    fi
}

complete -F _modex modex modex-run

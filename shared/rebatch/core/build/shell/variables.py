"""Gets every variable through the wrapper's shell, unchanged.

A shell drops variables whose names it cannot use, such as `spring.profiles.active`, and overwrites those that it uses
itself, such as `RANDOM`. Some come from an --env-file or an image, where rebatch cannot see them. So the wrapper reads
the environment that it was started with from /proc, and has `env` put back whatever a shell may have changed.
"""

import re
from collections.abc import Iterable
from fnmatch import translate

from rebatch.core.job.fields import JobJson, containers_of, variable_maps
from rebatch.core.job.wrapped import LACKS_TOOLS

# As shell patterns: invalid names, the wrapper's own, and those that dash, bash or BusyBox sets.
_AT_RISK = (
    "*[!A-Za-z0-9_]*|[0-9]*|rebatch_*|BASH*|COMP_WORDBREAKS|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO|"
    "OLDPWD|OPTARG|OPTERR|OPTIND|PIPESTATUS|POSIXLY_CORRECT|PPID|PS[0-4]|PWD|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|UID"
)
_NAME_AT_RISK = re.compile("|".join(map(translate, _AT_RISK.split("|"))))
_SET_BY_OPTION = re.compile(r"""(?<!\S)(?:--env(?:=|\s+)|-[a-z]*?e(?:=|\s*))['"]?([^\s='"]+)""")

# /proc/self/environ ends each variable with a NUL, which no shell can hold, so `tr` swaps NULs and line feeds.
# The dot keeps a value's last line feeds, which $(...) would drop. `env` would take a program with = in its name for
# one more variable, so `nice` starts that.
_EXEC = rf"""rebatch_read() (
  PATH=/usr/bin:/bin:${{PATH-}} LC_ALL=C; export LC_ALL
  {{ "$@"; }} </proc/self/environ
) 2>/dev/null
rebatch_list() {{
  for rebatch_name in tr cut head tail env; do command -v $rebatch_name >/dev/null || return 1; done
  rebatch_at=0
  tr -d '\n' | tr '\000' '\n' | cut -d= -f1 | while IFS= read -r rebatch_name; do
    rebatch_at=$((rebatch_at + 1))
    case $rebatch_name in {_AT_RISK}) echo $rebatch_at ;; esac
  done
}}
rebatch_entry() {{ tr '\000\n' '\n\000' | head -n "$1" | tail -n 1 | tr -d '\n' | tr '\000' '\n' || :; echo .; }}
rebatch_exec() {{
  rebatch_lines=$(rebatch_read rebatch_list) || rebatch_unable
  [ -n "$rebatch_lines" ] || exec "$@"
  case $1 in *=*) set -- "$(rebatch_read command -v nice)" -n 0 "$@" ;; esac
  unset IFS
  for rebatch_at in $rebatch_lines; do
    rebatch_text=$(rebatch_read rebatch_entry "$rebatch_at") || rebatch_unable
    case $rebatch_text in *=*) set -- "${{rebatch_text%.}}" "$@" ;; esac
  done
  exec "$(rebatch_read command -v env)" -- "$@"
}}
"""
_TOOLS = "/proc and the commands tr, cut, head, tail and env"
_MUST_KEEP = f"""rebatch_unable() {{ rebatch_fail "{LACKS_TOOLS} without {_TOOLS}"; }}\n"""
_MAY_GO_ON = "rebatch_unable() { :; }\n"


def exec_function(*, required: bool) -> str:
    """Shell text that defines `rebatch_exec`: an `exec` that first puts the variables back.

    Where an image lacks the commands for that, the task stops if it is `required`, and otherwise goes on.
    """
    return _EXEC + (_MUST_KEEP if required else _MAY_GO_ON)


def has_variables_at_risk(job: JobJson, others: Iterable[str] = ()) -> bool:
    """Whether a shell may change one of the job's variables, or one of these other names."""
    options = " ".join(container.get("options") or "" for container in containers_of(job))
    names = [*others, *_SET_BY_OPTION.findall(options), *(name for each in variable_maps(job) for name in each)]
    return "--env-file" in options or any(map(_NAME_AT_RISK.match, names))

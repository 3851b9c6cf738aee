"""What is known of the C library's functions, whose code the pass does not see."""

import re

_DECORATION = re.compile(r"^(?:__isoc\d+_|_+)|(?:_unlocked)?(?:_chk|64|_2|64_2)?$")


def _family(names: str) -> re.Pattern[str]:
    return re.compile("|".join(names.split()))


_ONLY_READS = _family(r"""
    str(n?len|n?(case)?cmp|r?chr|chrnul|c?spn|pbrk|(case)?str|n?dup|coll) mem(cmp|r?chr|mem) bcmp
    r?index bsearch ato[ifl]l? f?puts perror p?write send(to)? v?[df]?printf v?syslog
    v?(warn|err)x? f?open openat creat access unlink remove rename (mk|rm|ch)dir opendir chmod
    getenv setenv connect bind setsockopt assert_fail""")
# These write through the arguments with the given numbers, and through no others.
_WRITES_ONLY = {
    _family(r"v?(s|sn|as)printf mem(p?cpy|move) st[rp]n?(cpy|cat) strl(cpy|cat) strftime"): {0},
    _family(r"l?stat strto(u?ll?|l?d|f) nanosleep (local|gm)time_r realpath readlink"): {1},
    _family(r"inet_[pn]to[np]"): {2},
    _family(r"fwrite getaddrinfo"): {3},
    _family(r"sscanf"): set(range(2, 128)),
}
# These write the library's own variables, which a program may name.
_SETS_VARIABLES = {
    _family(r"(posix_)?getopt(_long(_only)?)?"): ("optarg", "optind", "optopt"),
    _family(r"tzset localtime mktime ctime"): ("tzname", "timezone", "daylight"),
}

# They need only the system calls that every micron has.
_SELF_CONTAINED = _family(r"""
    (mem(?!fd)|str(?![fp]time)|stp|wmem|wcs(?!ftime))\w* b(cmp|zero|search) explicit_bzero r?index
    qsort(_r)? (m|c|re|aligned_|v)alloc reallocarray posix_memalign free malloc_usable_size
    v?(f|d|s|sn|as)?printf v?[fs]?scanf f?(put|get)[cs] (put|get)char ungetc get(line|delim) perror
    f(read|write|flush|eof|error|ileno|close|dopen|seeko?|tello?) clearerr set(v?buf|linebuf)
    p?(read|write)v? close dup[23]? pipe2? lseek fcntl fstat isatty tc[gs]etattr
    p?poll p?select epoll_\w+ eventfd\w* timerfd_\w+ fdelt
    time clock(_\w+)? gettimeofday (nano|u)?sleep alarm difftime
    getrandom getentropy arc4random\w* s?rand(om|_r)? m(un)?map mprotect madvise m(un)?lock
    pthread_(?!exit|cancel|[gs]etname|getattr)\w+ sem_(init|destroy|post|getvalue|\w*wait)
    (mtx|cnd|tss)_\w+ thrd_(?!exit)\w+ call_once sched_yield
    sig\w+ raise pause abort [Ee]xit atexit on_exit quick_exit assert_fail stack_chk_fail
    (set|long)jmp errno_location ctype_\w+ is[a-z]+ to(upper|lower) ato[ifl]l? l*(abs|div)
    get(env|p?pid|tid|e?[ug]id|pagesize) (hton|ntoh)[ls] inet_\w+ uname prctl
    (a?(sin|cos|tan)h?|atan2|exp2?|log(2|10|1p)?|pow|(sq|cb)rt|hypot|floor|ceil|l*round|trunc)[fl]?
    (fabs|fmod|fmin|fmax|frexp|ldexp)[fl]? (u?(div|mod)ti3|(mul|div)[sdx]c3)""")
_USES_SOCKETS = _family(r"""
    socket(pair)? bind listen accept4? connect shutdown (send|recv)(to|from|m?msg)?
    [gs]etsockopt get(sock|peer)name""")
_ASKS_A_DAEMON = _family(r"""
    get(addr|name)info getifaddrs if_\w+ res_\w+ get(host|serv|proto|net|pw|gr|sp)\w+ getlogin\w*
    initgroups (v?sys|open)log glob""")
_FORKS = _family(r"fork daemon forkpty")
_HANDLES_PROCESSES = _family(r"[Ff]ork wait(pid|id|[34])? kill(pg)? set(sid|pgid)")
_DOES_ANYTHING = _family(r"syscall daemon forkpty dlm?open dlv?sym")


def _is(family: re.Pattern[str], function: str) -> bool:
    return bool(family.fullmatch(_DECORATION.sub("", function)))


def may_write(function: str, argument: int) -> bool:
    """Whether a function may write through, or keep, the pointer that is this argument."""
    written = next((v for family, v in _WRITES_ONLY.items() if _is(family, function)), None)
    return not _is(_ONLY_READS, function) if written is None else argument in written


def variables_set_by(function: str) -> tuple[str, ...]:
    """Return the names of the C library's variables that a function writes."""
    return next((v for family, v in _SETS_VARIABLES.items() if _is(family, function)), ())


def forks(function: str) -> bool:
    """Whether it makes a child that goes on in the same program."""
    return _is(_FORKS, function)


def classes_for(function: str, is_of_c_library: bool) -> set[str]:
    """Return the classes of system calls that it may need, beyond those of every micron."""
    is_helper = function.startswith("_") or function in ("atexit", "pthread_atfork")
    if _is(_SELF_CONTAINED, function) and (is_of_c_library or is_helper):
        return set()
    if _is(_DOES_ANYTHING, function) or not is_of_c_library:
        return {"files", "sockets", "processes"}
    if _is(_USES_SOCKETS, function):
        return {"sockets"}
    if _is(_ASKS_A_DAEMON, function):
        return {"files", "sockets"}
    return {"processes"} if _is(_HANDLES_PROCESSES, function) else {"files"}

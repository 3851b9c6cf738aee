"""Each program is refused at the line that ends in `// here`; its mended twin is accepted."""

import re
import subprocess

import pytest

from support.regions import LEVELS, NEEDS_CLANG, cc, clang

pytestmark = NEEDS_CLANG

PRELUDE = """\
#include <peapods.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define START PEAPODS_START(NULL)
#define TEM PEAPODS_TEM()
#define END PEAPODS_END()
#define SECRET PEAPODS_SECRET
"""
KEY = "SECRET char key[32];\n"
MIX = "void mix(char *to, const char *from) { *to ^= *from; }"
KEEPER = "struct w { char *at; }; void attach(struct w *w, char *at) { w->at = at; }"


def main(body, before=""):
    return f"{KEY}{before}\nint main(int n, char **v) {{\n{body}\nreturn 0; }}"


# In [[wrong|right]], the refused program has the left side and the accepted one the right.
CASES = {
    "global outside": (
        "marked variable 'key' is used outside a region",
        main("START; key[0] = n; [[END;|]]\nn = key[1]; // here\n[[|END;]] return n;"),
    ),
    "local outside": (
        "marked variable 'pin' is used outside a region",
        main("SECRET int pin = 7; START; pin += n; END;\n[[pin = n;|]] // here"),
    ),
    "through a pointer": (
        "marked variable 'key' is used outside a region",
        main("char *p; START; p = key; *p = n; END;\n[[puts(p);|]] // here"),
    ),
    "in a function without a region": (
        "marked variable 'key' is used outside a region",
        main("START; set(n); END; [[set(n);|]]", "void set(int n) {\nkey[3] = n; // here\n}"),
    ),
    "in another file": (
        "marked variable 'key' is used outside a region",
        main("START; n = get(); END; return [[get()|n]];", "int get(void);"),
        "extern char key[32]; int get(void) {\nreturn key[0]; // here\n}",
    ),
    "local of a helper": (
        "marked variable's function can be called outside a region",
        main(
            "START; n = twice(n); END; return [[twice(n)|n]];",
            "int twice(int n) {\nSECRET int x = n; // here\nreturn 2 * x; }",
        ),
    ),
    "early return": (
        "leaves the region of",
        main("START; if (key[0]) { [[|END;]]\nreturn 1; // here\n}\nEND;"),
    ),
    "break": (
        "leaves the region of",
        main("while (n--) { START; if (key[0]) { [[|END;]]\nbreak; // here\n}\nEND; }"),
    ),
    "no end": ("leaves the region of", main("START; key[0]++; [[|END;]]\nreturn 1; // here")),
    "start twice": ("is still open", main("START; [[|END;]]\nSTART; // here\nEND;")),
    "end alone": ("PEAPODS_END is reached with no region open", main("[[|START;]] END; // here")),
    "split in a callee": (
        "PEAPODS_TEM is reached with no region open",
        main("START; f(); END;", "void f(void) {\n[[TEM;|]] // here\n}"),
    ),
    "nested through a call": (
        "do not nest",
        main("START; [[f();|]] END; f();", "void f(void) {\nSTART; // here\nEND; }"),
    ),
    "printf": (
        "a call to printf must abort",
        main('START; n = key[0]; [[|END;]]\nprintf("%d", n); // here\n[[END;|]]'),
    ),
    "malloc": (
        "a call to malloc must abort",
        main("[[START;|]]\nfree(malloc(8)); // here\n[[END;|]]"),
    ),
    "malloc in another file": (
        "reaches malloc, in a shared library",
        main("START; v[0] = get(); END;", "char *get(void);"),
        "char *get(void) {\nreturn [[malloc(8)|NULL]]; // here\n}",
    ),
    "through a table of functions": (
        "reaches rand, in a shared library",
        main(
            "START; key[0] = table[n](); END;",
            "int a(void) { return 1; } int b(void) {\nreturn [[rand()|0]] + 2; // here\n}\n"
            "int (*const table[])(void) = {a, b};",
        ),
    ),
    "system call": (
        "`syscall`, which must abort",
        main('START;\n__asm__ volatile("[[syscall|nop]]"); // here\nEND;'),
    ),
    "x87": (
        "which must abort",
        main("START;\nkey[0] = ([[long|]] double)key[1] / n; // here\nEND;"),
    ),
    "avx": (
        "the wipe does not clear",
        main(
            'START;\n__asm__("[[vmovdqu %0, %%y|movdqu %0, %%x]]mm1" : : "m"(key)); // here\nEND;'
        ),
    ),
    "scalar across a split": (
        "'t' is not marked, but gets a secret here and carries it across the split",
        main("[[|SECRET]] int t; START;\nt = key[0] + 1; // here\nTEM; key[1] = t; END;"),
    ),
    "scalar around a loop": (
        "'t' is not marked, but gets a secret here and carries it across the split",
        main("START; int t = 0; while (n--) { TEM; [[|t = 0;]]\nt += key[n]; // here\n} END;"),
    ),
    "array filled by another file": (
        "'t' is not marked, but may get a secret here and carries it across the split",
        main(
            "START; [[|SECRET]] char t[8];\nmix(t, key); // here\nTEM; mix(key, t); END;",
            "void mix(char *, const char *);",
        ),
        MIX,
    ),
    "array in a loop's body": (
        "'t' is not marked",
        main(
            "START; [[char t[8];|]] while (n--) { [[|char t[8];]]\n"
            "mix(t, key); // here\nmix(key, t); TEM; } END;",
            MIX,
        ),
    ),
    "heap across a split": (
        "memory behind a pointer is not marked",
        main(
            "char *p = malloc(9), *q = malloc(9);"
            "struct peapods_args a = {{{q, 9}, [[|{p, 9}]]}};\n"
            "PEAPODS_START(&a);\np[0] = q[0]; // here\nTEM; q[1] = p[0]; END;"
        ),
    ),
    "secret from a list made elsewhere": (
        "'t' is not marked",
        main(
            "f(NULL, *v);",
            "void f(struct peapods_args *a, char *p) { [[|SECRET]] int t; PEAPODS_START(a);\n"
            "t = *p; // here\nTEM; key[0] = t; END; }",
        ),
    ),
    "global that a callee writes": (
        "'last' is not marked",
        main(
            "START;\nnote(); // here\nTEM; END; [[return last;|]]",
            "[[|SECRET]] int last; void note(void) { last = key[0]; }",
        ),
    ),
    "global of another file": (
        "'state' is not marked",
        main("START;\nstate = key[0]; // here\nTEM; END;", "extern int state;"),
        "[[|SECRET]] int state = 1;",
    ),
    "from one region to the next": (
        "'t' is not marked, but gets a secret here and keeps it after the end",
        main("[[|SECRET]] int t; START;\nt = key[0]; // here\nEND; START; key[1] = t; END;"),
    ),
    "context set up outside": (
        "'c' is not marked, but gets a secret here and keeps it after the end",
        main(
            "struct c c; [[init(&c); START;|START; init(&c);]]\nadd(&c); // here\nEND;",
            "struct c { int x; }; void init(struct c *c) { c->x = 0; }\n"
            "void add(struct c *c) { c->x += key[0]; }",
        ),
    ),
    "parameter as scratch": (
        "'s' is not marked, but gets a secret here and carries it",
        main(
            "f((struct s){0});",
            "struct s { char x[64]; }; void f(struct s s) { START; [[|TEM;]]\n"
            "s.x[1] = key[0]; // here\n[[TEM;|]] key[1] = s.x[1]; END; }",
        ),
    ),
    "heap scratch": (
        "keeps it after the end",
        main("char *p = malloc(9); START;\np[n] = key[0]; // here\nEND; [[|puts(p);]] free(p);"),
    ),
    "heap scratch that is wiped too late": (
        "keeps it after the end",
        main(
            "char *p = malloc(9); START;\np[n] = key[0]; // here\n"
            "END; [[|puts(p);]] explicit_bzero(p, 9); free(p);"
        ),
    ),
    "array set up outside": (
        "'t' is not marked, but may get a secret here and keeps it after the end",
        main(
            "char t[8]; [[mix(t, *v); START;|START; mix(t, *v);]]\nmix(t, key); // here\nEND;", MIX
        ),
    ),
    "behind a callee's global pointer": (
        "memory behind a pointer is not marked",
        main(
            "work = malloc(9); in = *v; struct peapods_args a = {{{[[0|work, 9]]}}};"
            "PEAPODS_START(&a);\nnote(); // here\nTEM; END;",
            "char *work; const char *in; void note(void) { *work = key[0] + *in; }",
        ),
    ),
    "address that a callee keeps for a result": (
        "'out' is wiped at the region's end, but this call may keep its address in 'w'",
        main(
            "char out[8]; struct w w; [[START;|]]\nattach(&w, out); // here\n"
            "[[|START;]] *w.at = key[0]; END; puts(w.at);",
            KEEPER,
        ),
    ),
    "address that a callee keeps for the next region": (
        "'t' is wiped at the region's end, but this call may keep its address in 'w'",
        main(
            "[[|SECRET]] char t[8]; START;\nattach(&w, t); // here\n"
            "{ char brief[8]; struct w x; attach(&x, brief); } END; START; key[0] = *w.at; END;",
            f"{KEEPER} SECRET struct w w;",
        ),
    ),
    "address that a callee keeps in a global": (
        "'out' is wiped at the region's end, but this call may keep its address in 'last'",
        main(
            "[[|SECRET]] char out[8]; START;\nkeep(out); // here\n"
            "*out = key[0]; END; START; n = *last; END; return n + !last;",
            "char *last; void keep(char *at) { last = at; }",
        ),
    ),
    "scratch behind an aligned pointer": (
        "'t' is not marked, but gets a secret here and keeps it after the end",
        main(
            "char t[64], *p; [[|START;]] p = (char *)(((size_t)t + 15) & ~15ul); [[START;|]]\n"
            "*p = key[0]; // here\nEND;"
        ),
    ),
    "thread-local scratch": (
        "thread-local data",
        main("START;\nx = key[0]; // here\nEND; return x;", "[[_Thread_local|]] int x;"),
    ),
    "static scratch": (
        "'scratch' is not marked, but only regions use it",
        main("START; f(key, n); END;", "void f(char *, int);"),
        "void f(char *k, int n) { [[static|]] volatile char scratch[32];\n"
        "scratch[n] = *k; k[1] = scratch[2]; // here\n}",
    ),
    "deep stack": (
        "bytes of stack",
        main(
            "START; // here\nf(n); END;",
            "__attribute__((noinline)) void f(int n) { volatile char a[900[[0|]]]; a[n] = 1; }",
        ),
    ),
    "variable length": ("variable length", main("START;\nchar a[ [[n|4]] ]; // here\nEND;")),
    "pointer": ("is a pointer", main("", "SECRET char [[*|]] p; // here")),
    "array of pointers": ("is a pointer", main("", "SECRET char [[*|]] p[2]; // here")),
    "const": ("is const", main("", "SECRET [[const|]] int pin = 1; // here")),
    "thread-local": ("thread-local", main("", "SECRET [[_Thread_local|]] int pin; // here")),
    "too large": ("more than 16368 bytes", main("", "SECRET char a[ [[16369|16368]] ]; // here")),
    "member": (
        "a member cannot be marked",
        main("struct s s; s.x = n;", "struct s {\n[[SECRET|]] int x; // here\n};"),
    ),
    "typedef": ("only applies to variables", main("", "typedef [[SECRET|]] int t; // here")),
}


def write(folder, texts, side):
    """The files, and the place that is marked in them."""
    paths, place = [], None
    for number, text in enumerate(texts):
        text = PRELUDE + re.sub(r"\[\[(.*?)\|(.*?)\]\]", rf"\{side}", text)
        paths.append(folder / f"file{number}.c")
        paths[-1].write_text(text)
        if "// here" in text:
            place = f"{paths[-1]}:{text.partition('// here')[0].count(chr(10)) + 1}:"
    return paths, place


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", CASES)
def test_refusal(name, level, folder, capfd):
    message, *texts = CASES[name]
    paths, place = write(folder, texts, 1)
    assert not cc(level, *paths, "-o", folder / "out")
    errors = capfd.readouterr().err
    assert any(line.startswith(place) and message in line for line in errors.splitlines()), errors
    assert not (folder / "out").exists()

    assert cc(level, *write(folder, texts, 2)[0], "-o", folder / "out"), capfd.readouterr().err


@pytest.mark.parametrize("flags", [[], ["-no-pie", "-fno-pie"], ["-static"], ["-fno-plt", "-s"]])
def test_a_static_library_is_followed_without_its_source(flags, folder, capfd):
    (folder / "log.c").write_text(
        "#include <stdio.h>\nint quiet(int n) { return n + 1; }\n"
        'int loud(int n) { return fputs("x", stderr) + n; }\n'
    )
    subprocess.run("gcc -O2 -c log.c && ar rcs log.a log.o", shell=True, cwd=folder, check=True)
    text = main("START;\nkey[0] = [[loud|quiet]](n); // here\nEND;", "int loud(int), quiet(int);")
    paths, place = write(folder, [text], 1)
    assert not cc(*flags, *paths, folder / "log.a", "-o", folder / "out")
    errors = capfd.readouterr().err
    assert errors.startswith(place) and "(through loud" in errors, errors
    assert cc(*flags, *write(folder, [text], 2)[0], folder / "log.a", "-o", folder / "out")


def test_marks_cannot_go_unprotected_by_another_way_of_building(folder, capfd):
    (source,), _ = write(folder, [main("START; key[0] = n; END;")], 1)
    out, unit = folder / "out", folder / "unit.o"

    clang("-c", source, "-o", unit)
    for flags in [], ["-Wl,--gc-sections"]:
        assert not cc(*flags, unit, "-o", out)
        assert f"{source}:1: error: it includes peapods.h" in capfd.readouterr().err

    assert cc("-c", source, "-o", unit)
    assert subprocess.run(["clang", unit, "-o", out]).returncode != 0
    assert "peapods_run_v2" in capfd.readouterr().err

    for flags, message in [
        (["-shared", "-fPIC"], "not in a shared library"),
        (["-Xlinker", "--strip-all"], "needs its symbols"),
        (["-Wl,--discard-all"], "needs its symbols"),
        (["-Xclang", "-disable-llvm-passes"], "PEAPODS_START"),
        (["-Dmain=__attribute__((nodebug)) main"], "needs the debug information"),
        (["-xc++"], "C only"),
    ]:
        assert not cc(*flags, source, "-o", out)
        assert message in capfd.readouterr().err
        assert not out.exists()

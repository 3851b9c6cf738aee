"""What `pudica cc` will not split. `//!` marks the line of the error."""

import subprocess

import pytest

from pudica.targets.compiler import toolchain
from support.microns import NEEDS_MICRONS, outcome, split
from support.tools import assert_refused, pudica

pytestmark = NEEDS_MICRONS
HEAD = "#include <micron.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
HEAD += '#define M MICRON("m")\n'

SIGNATURES = {
    "M int f(char *p) { return 0; } //!": "'p' of 'f' is an unmarked pointer",
    "M int f(int n,\n char p[4]) { return 0; } //!": "unmarked pointer",
    "typedef void *handle;\nM int f(const handle p) { return 0; } //!": "unmarked pointer",
    "M int f(int (*g)(void)) { return g(); } //!": "function pointer",
    "typedef int op(void);\nM int f(MICRON_IN(8) op *g) { return 0; } //!": "function pointer",
    'M const char *f(void) { return ""; } //!': "returns a pointer",
    "struct s { char *p[2]; };\nM struct s f() { return (struct s){0}; } //!": "returns a",
    "struct s { union { long a; char *p; }; };\nM void f(struct s v) {} //!": "pointer in it",
    "struct s { long a[9]; void (*g)(void); };\nM void f(struct s v) {} //!": "pointer in it",
    "M int f(MICRON_IN(16) char **v) { return 0; } //!": "data with a pointer",
    "M int f(MICRON_IN(sizeof(FILE)) FILE *v) { return 0; } //!": "data with a pointer",
    "struct s;\nM int f(MICRON_IN(8) struct s *v) { return 0; } //!": "incomplete type",
    "M int f(int n, ...) { return 0; } //!": "variable arguments",
    "M int f(MICRON_OUT(4) const char *p) { return 0; } //!": "points to const",
    "M int f(MICRON_STRING const int *p) { return 0; } //!": "does not point to characters",
    "M int f(MICRON_STRING MICRON_OUT(4) char *p) { return 0; } //!": "both MICRON_STRING",
    "M int f(MICRON_IN(4) int n) { return 0; } //!": "for a parameter that is a pointer",
    "M int f(void) { MICRON_STRING char *p = 0; return !p; } //!": "for a parameter",
    "M int f(int n,\n MICRON_IN(size) char *p) { return 0; } //!": "undeclared identifier 'size'",
    "M int f(MICRON_IN(end) char *p, MICRON_IN(0) char *end) { return 0; } //!": "invalid operands",
    "M int counter; //!": "only a function can be marked",
    'MICRON("") int f(void) { return 0; } //!': "a micron's name",
    'MICRON("main") int f(void) { return 0; } //!': "a micron's name",
    'MICRON("two words") int f(void) { return 0; } //!': "a micron's name",
    "int f(void) { return 0; }\nM int f(void); //!": "must precede definition",
    'int g(void) { return 0; }\nM int f(void) __attribute__((alias("g"))); //!': "alias will not",
    "int f(MICRON_STRING const char *p) { return *p; } //!": "is in no micron",
    "M void f(MICRON_OUT(sizeof p) char p[32]) {} //!": "sizeof on array function parameter",
    "struct s { long a, b; };\nM void f(MICRON_OUT(sizeof p) struct s *p) {} //!": "counts bytes",
    "M void f(MICRON_IN(2) const int *p) {} //!": "counts bytes",
}

PROGRAMS = {
    "M int main(void) { return 0; } //!": "cannot be in a micron",
    "M int getpid(void);\nint main(void) { return getpid(); } //!": "did not compile it",
}
USE = "\nM int f(void) { return g[0]; }\n"
SHARED = {
    "int g;\nM void f(void) { g = 1; } //!\nint main(void) { f(); return g; }",
    "static int g[1];" + USE + "int main(void) { g[0]++; return f(); } //!",
    "char g[8];" + USE + 'int main(void) { strcpy(g, "a"); return f(); } //!',
    "char g[8];" + USE + 'int main(void) { sscanf("a", "%s", g); return f(); } //!',
    "char g[8];" + USE + "int main(void) { fgets(g, 8, stdin); return f(); } //!",
    "char g[8];" + USE + "int main(void) { char *p = g, *q = p + 1;\n *q = 1; return f(); } //!",
    "char g[8];" + USE + "int main(void) { *strchr(g, 0) = 1; return f(); } //!",
    "char g[8];" + USE + "void b(char *p) { *p = 1; } void a(char *p) { b(p); }\n"
    "int main(void) { a(g); return f(); } //!",
    "char g[8];"
    + USE
    + "char *a(void) { return g; } //!\nint main(void) { *a() = 1; return f(); }",
    "char g[8], *const p = g;"
    + USE
    + "int main(void) { char *const *q = &p; **q = 1; return f(); } //!",
    "char g[8];"
    + USE
    + "int main(void) { struct { char *p; } s = {g}; *s.p = 1; return f(); } //!",
    "_Atomic int g[1];" + USE + "int main(void) { g[0]++; return f(); } //!",
    "_Thread_local int g[1];" + USE + "int main(void) { g[0] = 1; return f(); } //!",
    "int g[1];" + USE + "__attribute__((constructor)) void c(void) { g[0] = 1; } //!\n"
    "int main(void) { return f(); }",
    "int g[1];" + USE + "void h(void) { g[0] = 1; } //!\nvoid (*table[])(void) = {h};\n"
    "int main(void) { table[0](); return f(); }",
    "char g[8];" + USE + 'MICRON("n") void h(MICRON_OUT(8) char *p) { *p = 1; }\n'
    "int main(void) { h(g); return f(); } //!",
    "int next(void) { static int g; return g++; } //!\nM int f(void) { return next(); }\n"
    "int main(void) { return f() + next(); }",
    'int g;\nM int f(void) { return g; }\nMICRON("n") void h(void) { g = 1; } //!\n'
    "int main(void) { h(); return f(); }",
    "int g;\nM void f(MICRON_IN(g) char *p) {}\nint main(void) { g = 1; f(0); } //!",
    "char g[8];" + USE + "int main(void) { char *e; strtol(g, &e, 8); *e = 1; return f(); } //!",
    "char g[8];" + USE + "__attribute__((const)) char *same(char *p) { return p; }\n"
    "int main(void) { *same(g) = 1; return f(); } //!",
    "int g[1];" + USE + "void h(void) { g[0] = 1; } //!\nextern void (*__start_hooks[])(void);\n"
    'static void (*hook)(void) __attribute__((used, section("hooks"))) = h;\n'
    "int main(void) { __start_hooks[0](); return f(); }",
    "int g[1];" + USE + "void h(void) { g[0] = 1; } //!\n"
    'static void (*hook)(void) __attribute__((used, section(".fini_array"))) = h;\n'
    "int main(void) { return f(); }",
}
PROGRAMS |= dict.fromkeys(sorted(SHARED), "two sides share the global 'g'")
PROGRAMS[
    "#include <unistd.h>\nM int f(void) { return optind; }\n"
    'int main(int n, char **words) { getopt(n, words, "a"); return f(); } //!'
] = "two sides share the global 'optind'"


def assert_refused_at_its_line(source, cause, folder, capfd, *flags):
    text = f"{HEAD}{source}\n"
    (folder / "a.c").write_text(text)
    assert not split("-w", *flags, folder / "a.c", "-o", folder / "out")
    line = text[: text.index("//!")].count("\n") + 1
    errors = capfd.readouterr().err.splitlines()
    assert any(f"a.c:{line}:" in each and cause in each for each in errors), errors
    assert not (folder / "out").exists()


@pytest.mark.parametrize(("source", "cause"), SIGNATURES.items(), ids=range(len(SIGNATURES)))
def test_what_cannot_cross(source, cause, folder, capfd):
    assert_refused_at_its_line(source, cause, folder, capfd, "-c")


@pytest.mark.parametrize(("source", "cause"), PROGRAMS.items(), ids=range(len(PROGRAMS)))
def test_what_only_the_whole_program_shows(source, cause, folder, capfd):
    assert_refused_at_its_line(source, cause, folder, capfd, "-O2")


def test_globals_that_nobody_writes_may_be_shared(folder):
    (folder / "a.c").write_text(
        HEAD
        + """
        char name[] = "abc", *greeting = "hi"; int verbose = 1;
        struct pair { int a, b; } pair = {1, 2};
        static const char *const words[] = {"x", "y"};
        static long count(const char *p) { const char *q = p; while (*q) q++; return q - p; }
        static int show(void) {
            char copy[8]; struct pair own = pair;
            memcpy(copy, name, 4); snprintf(copy, 8, "%s", name); fwrite(name, 1, 1, stdout);
            return printf("%s %s %ld %d %s;", name, greeting, count(name), own.b, words[verbose])
                + strcmp(name, copy) + strtol(name, NULL, 10) + *strchr(name, 'b');
        }
        M int f(MICRON_STRING const char *p) { return show() + *p; }
        int main(void) { return f(name) - show() - 'a'; }"""
    )
    assert split("-O2", "-D_FORTIFY_SOURCE=2", folder / "a.c", "-o", folder / "out")
    assert outcome(folder / "out") == (0, "aabc hi 3 2 y;" * 2, "")


@pytest.mark.parametrize(("body", "warns"), [("kept = p + 1;", True), ("kept = strdup(p);", False)])
def test_a_pointer_that_outlives_its_copy_gets_a_warning(body, warns, folder, capfd):
    (folder / "a.c").write_text(f"{HEAD}char *kept;\nM void f(MICRON_STRING char *p) {{ {body} }}")
    assert split("-c", folder / "a.c", "-o", folder / "a.o")
    assert ("a.c:7: warning: 'f' keeps a pointer" in capfd.readouterr().err) == warns


def test_files_and_links(folder):
    def refuses(cause, *arguments, **options):
        assert_refused(pudica("cc", "-w", *arguments, cwd=folder, **options), cause)
        assert not (folder / "a.out").exists()

    sized = "M int f(MICRON_IN(1) const char *p) { return *p; }"
    for name, text in {
        "f": f"{HEAD}int g;\n{sized}\nM int h(void) {{ return g; }}",
        "main": 'int f(const char *);\nint main(void) { return f(""); }',
        "writer": "extern int g; int h(void);\nint main(void) { g = 1; return h(); }",
        "marked": f"{HEAD}M int u(void);\nint main(void) {{ return u(); }}",
        "unmarked": "\nint u(void) { return 0; }",
        "region": "#include <peapods.h>\nvoid r(void) { PEAPODS_START(0); PEAPODS_END(); }",
    }.items():
        (folder / f"{name}.c").write_text(text)
    include = toolchain.source_folder() / "include"
    subprocess.run(["gcc", "-c", "-isystem", include, "f.c", "main.c"], check=True, cwd=folder)
    refuses("writer.c:2: error: two sides share the global 'g'", "f.c", "writer.c")
    refuses("unmarked.c:2: error: 'u' is marked for the micron 'm'", "marked.c", "unmarked.c")
    refuses("f.c:1: error: it includes micron.h", "f.o", "main.c")
    refuses(
        "f.c:1: error: it includes micron.h", "-Xclang", "-disable-llvm-passes", "f.c", "main.c"
    )
    refuses("must compile main too", "f.c", "main.o")
    refuses("not in a shared library", "-shared", "-fPIC", "f.c")
    refuses("both micron.h and peapods.h", "f.c", "main.c", "region.c")
    refuses("use -s instead", "f.c", "main.c", "-Wl,--strip-debug")
    refuses("use -s instead", "f.c", "main.c", "-Wl,-x")
    refuses("splits C only", "-xc++", "-c", "f.c")
    refuses("not from a pipe", "-xc", "-c", "-", input=f"{HEAD}{sized}".encode())
    refuses("--micron-stack takes", "--micron-stack=1", "f.c", "main.c")

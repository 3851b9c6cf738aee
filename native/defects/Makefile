# Builds the user-space service from this tree, as the wheel's build does: `make`.
CFLAGS := -O2 -g -std=gnu11 -fPIE -D_GNU_SOURCE -Wall -Wextra -fvisibility=hidden -Icore
LDFLAGS := -pie -pthread -Wl,-z,now,-z,relro,--gc-sections
LIBCRYPTO := $(firstword $(filter /%,$(foreach v,3 4,$(shell $(CC) -print-file-name=libcrypto.so.$(v)))))
GCC_ONLY := $(if $(findstring clang,$(shell $(CC) --version)),,-fno-tree-loop-distribute-patterns)

special := service/backend_openssl.c service/heartbeat.c service/connection.c
sources := $(filter-out $(special),$(wildcard core/*.[cS] requests/*.c service/*.c))
objects := $(sources:%=build/%.o)
headers := $(wildcard */*.h */*.inc)

all: build/pudica-service build/lab-peapods

build/core/%.o: CFLAGS += $(shell cat core/flags.txt) $(GCC_ONLY)

build/%.o: % $(headers)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

build/pudica-service: service/connection.c $(objects)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBCRYPTO) -o $@

build/lab-peapods: service/connection.c service/heartbeat.c $(objects)
	$(CC) $(CFLAGS) -DPUDICA_LAB $(LDFLAGS) $^ $(LIBCRYPTO) -o $@

# The simulated CUDA libraries and the programs that drive them. See README.md.

ifndef OUT
$(error say where to build: make OUT=DIR)
endif

CFLAGS ?= -O2 -g
BASE := -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -pthread -I. -ffile-prefix-map=$(CURDIR)=sim
HEADERS := $(wildcard */*.h) Makefile

# Every export needs an address and a frame of its own, as in NVIDIA's libraries. GCC would fold
# identical functions into one; Clang neither does that nor knows the flag.
NO_FOLDING := $(shell $(CC) -Werror -fno-ipa-icf -E - </dev/null >/dev/null 2>&1 && echo -fno-ipa-icf)
LIBRARY := -shared -fPIC -fvisibility=hidden -fno-optimize-sibling-calls -fno-omit-frame-pointer \
	$(NO_FOLDING) -Wl,-z,defs -Wl,-Bsymbolic-functions
# The signatures are NVIDIA's, and a simulation has no use for most of their parameters.
LIBRARY += -Wno-unused-parameter
BESIDE := -Wl,-rpath,'$$ORIGIN'

COMMON := $(wildcard common/*.c)
LIBRARIES := $(OUT)/libcuda.so.1 $(OUT)/libcudart.so.13
LINK = $(CC) $(BASE) $(CFLAGS) $(LDFLAGS) -o $@ $(filter-out $(HEADERS),$^)

.PHONY: all check
all: $(LIBRARIES) $(OUT)/libcudart.so $(OUT)/job $(OUT)/hog $(OUT)/caller \
	$(OUT)/mix $(OUT)/libthrower.so $(OUT)/switcher $(OUT)/empty-probes

check: all $(OUT)/check-libraries
	$(OUT)/check-libraries
	check/programs.sh $(OUT)

$(OUT):
	mkdir -p $@

$(OUT)/libcuda.so.1: $(wildcard driver/*.c) $(HEADERS) | $(OUT)
	$(LINK) $(LIBRARY) -Wl,-soname,$(@F) -ldl

$(OUT)/libcudart.so.13: $(wildcard runtime/*.c) $(OUT)/libcuda.so.1 $(HEADERS)
	$(LINK) $(LIBRARY) -Wl,-soname,$(@F) $(BESIDE)

$(OUT)/libcudart.so: $(OUT)/libcudart.so.13
	ln -sf $(<F) $@

$(OUT)/job: $(wildcard job/*.c) $(COMMON) $(HEADERS) | $(OUT)
	$(LINK) -fno-optimize-sibling-calls -ldl

$(OUT)/hog: $(wildcard hog/*.c) $(COMMON) $(HEADERS) | $(OUT)
	$(LINK)

$(OUT)/caller: $(wildcard caller/*.c) $(COMMON) $(HEADERS) | $(OUT)
	$(LINK) -ldl

$(OUT)/mix: $(wildcard mix/*.c) $(COMMON) $(LIBRARIES) $(HEADERS)
	$(LINK) $(BESIDE)

$(OUT)/libthrower.so: thrower/throw.cpp $(OUT)/libcuda.so.1
	$(CXX) -Wall -Wextra -Werror $(CFLAGS) $(LDFLAGS) -shared -fPIC -o $@ $^ $(BESIDE)

$(OUT)/switcher: bench/switcher.c $(COMMON) $(HEADERS) | $(OUT)
	$(LINK)

$(OUT)/empty-probes: bench/empty_probes.c $(COMMON) $(HEADERS) | $(OUT)
	$(LINK)

$(OUT)/check-libraries: check/libraries.c $(LIBRARIES) $(HEADERS)
	$(LINK) $(BESIDE)

-include $(wildcard */rules.mk)

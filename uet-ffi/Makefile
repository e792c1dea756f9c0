# make install [PREFIX=/usr/local] [DESTDIR=...] [FEATURES=dpdk]
PREFIX ?= /usr/local
PROFILE ?= release
LIBDIR ?= $(PREFIX)/lib
BUILT := $(or $(CARGO_TARGET_DIR),../target)/$(PROFILE:dev=debug)
VERSION = $(shell cargo pkgid | sed 's/.*[^0-9.]//')
REQUIRES := $(if $(findstring dpdk,$(FEATURES)),libdpdk)

.PHONY: all install header
all:
	cargo build --profile $(PROFILE) --features '$(FEATURES)'

install: all
	install -D -m 644 include/uet.h '$(DESTDIR)$(PREFIX)/include/uet.h'
	install -D -m 644 '$(BUILT)/libuet_ffi.a' '$(DESTDIR)$(LIBDIR)/libuet.a'
	install -D -m 755 '$(BUILT)/libuet_ffi.so' '$(DESTDIR)$(LIBDIR)/libuet.so.0'
	ln -sf libuet.so.0 '$(DESTDIR)$(LIBDIR)/libuet.so'
	install -d '$(DESTDIR)$(LIBDIR)/pkgconfig'
	sed 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|; s|@REQUIRES@|$(REQUIRES)|' uet.pc.in \
		> '$(DESTDIR)$(LIBDIR)/pkgconfig/uet.pc'

header:
	cbindgen --quiet --output include/uet.h

# The oldest ONNX Runtime that exports are tested in, and a locale with a decimal comma to run it under.
# The top-level Makefile includes this file.

OLD_ONNXRUNTIME := .tools/onnxruntime-1.22
SLOW_ENVIRONMENTS += $(OLD_ONNXRUNTIME)/.installed

# localedef comes with the C library. The sources of the locales are Debian's package `locales`.
$(OLD_ONNXRUNTIME)/.installed: tests/serving/onnx/onnxruntime-1.22.lock
	rm -rf $(OLD_ONNXRUNTIME)
	$(PYTHON) -m venv $(OLD_ONNXRUNTIME)
	$(OLD_ONNXRUNTIME)/bin/python -m pip install --quiet --no-deps -r $<
	test -e /usr/share/i18n/locales/de_DE || { \
		apt="$$(test "$$(id -u)" = 0 || echo sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600"; \
		$$apt update && $$apt install -y --no-install-recommends locales; }
	mkdir $(OLD_ONNXRUNTIME)/locales
	localedef --inputfile=de_DE --charmap=UTF-8 $(OLD_ONNXRUNTIME)/locales/de_DE.UTF-8
	touch $@

.PHONY: lock-old-onnxruntime
lock: lock-old-onnxruntime
lock-old-onnxruntime:
	$(LOCK) tests/serving/onnx/onnxruntime-1.22.in --output-file=tests/serving/onnx/onnxruntime-1.22.lock

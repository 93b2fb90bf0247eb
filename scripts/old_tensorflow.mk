# The oldest TensorFlow in which exports are tested. The top-level Makefile includes this file.

OLD_TENSORFLOW := .tools/tensorflow-2.15
SLOW_ENVIRONMENTS += $(OLD_TENSORFLOW)/.installed

# TensorFlow 2.15 has no wheel for a Python after 3.11, so beside a newer one the environment starts from conda-forge's.
$(OLD_TENSORFLOW)/.installed: tests/serving/old-tensorflow.lock
	rm -rf $(OLD_TENSORFLOW)
	if $(PYTHON) -c "import sys; sys.exit(sys.version_info[:2] != (3, 11))"; then \
		$(PYTHON) -m venv $(OLD_TENSORFLOW); \
	else \
		micromamba create --yes --quiet --prefix $(CURDIR)/$(OLD_TENSORFLOW) --channel conda-forge python=3.11 pip; \
	fi
	$(OLD_TENSORFLOW)/bin/python -m pip install --quiet --no-deps --no-compile -r $<
	touch $@

.PHONY: lock-old-tensorflow
lock: lock-old-tensorflow
lock-old-tensorflow:
	$(LOCK) tests/serving/old-tensorflow.in --output-file=tests/serving/old-tensorflow.lock

# Each target makes the environment that it needs. Only Python 3.11 or later and make must be there.
PYTHON ?= python3
INSTALL = -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint test-programs test-clients test-wheel test-floors bench bench-masks fuzz
.PHONY: test-oracles test-libraries test-old-xgrammar test-makers install-oracles install-floors
.PHONY: test-live test-live-vllm test-live-sglang test-live-short install-live recordings

demo: .venv/.serves
	.venv/bin/descant demo

# Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the source again.
test: .venv/.tests
	.venv/bin/python -m compileall -q src
	.venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile -p tests.support.scheduling

lint: .venv/.tests
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Descant needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.serves: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(INSTALL) -c constraints.txt -e '.[embedded]'
	@touch $@

.venv/.tests: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(INSTALL) -c constraints.txt -e '.[dev,embedded,mcp,otel,postgres]'
	@touch $@ .venv/.serves

# The targets below need more: see docs/development.md.

ORACLE_TESTS = .venv-oracles/bin/pytest -m oracle
OLD_XGRAMMAR = .venv-oracles/xgrammar-0.2.8

test-oracles: test-libraries test-makers test-old-xgrammar

test-libraries: install-oracles
	$(ORACLE_TESTS) tests/engines/test_convert.py tests/grammar tests/prompt/test_transformers.py

test-makers: install-oracles
	$(ORACLE_TESTS) tests/loading/test_makers.py

test-old-xgrammar: install-oracles
	PYTHONPATH=$(OLD_XGRAMMAR) $(ORACLE_TESTS) tests/grammar/test_xgrammar_cache.py

install-oracles: .venv-oracles/.ready

# transformers needs an older tokenizers than constraints.txt has, and mistral-common an older numpy.
.venv-oracles/.ready: pyproject.toml constraints.txt tests/oracles-requirements.txt
	$(PYTHON) -m venv .venv-oracles
	grep -v -e '^tokenizers==' -e '^numpy==' constraints.txt > .venv-oracles/constraints.txt
	.venv-oracles/bin/python $(INSTALL) --no-compile -c .venv-oracles/constraints.txt \
		-r tests/oracles-requirements.txt -e '.[embedded]'
	.venv-oracles/bin/python $(INSTALL) --no-deps --upgrade --target $(OLD_XGRAMMAR) xgrammar==0.2.8
	@touch $@

# Between them these tests use every dependency.
FLOOR_TESTS = tests/surface tests/cli tests/api/test_every_api.py tests/api/test_seal.py \
	tests/server/test_http.py tests/server/test_observing.py tests/server/test_process.py \
	tests/store/test_opening.py tests/store/test_responses.py tests/formats/test_files.py tests/trace/test_files.py \
	tests/loading/test_hub.py tests/loading/test_vocabulary.py tests/loading/test_vocabulary_files.py \
	tests/loading/test_long_text.py \
	tests/grammar/test_real_vocabulary.py tests/grammar/test_schemas.py tests/grammar/test_custom_tools.py \
	tests/check/test_command.py tests/engines/test_transfer.py tests/engines/test_convert.py \
	tests/engines/test_embedded.py tests/server/test_images.py tests/server/test_mcp.py

test-floors: install-floors
	.venv-floors/bin/pytest $(FLOOR_TESTS)
	.venv-floors/bin/pytest -m programs tests/store/test_responses.py

install-floors: .venv-floors/.ready

.venv-floors/.ready: pyproject.toml constraints.txt tests/floors.py
	$(PYTHON) -m venv --clear .venv-floors
	.venv-floors/bin/python tests/floors.py > .venv-floors/constraints.txt
	.venv-floors/bin/python $(INSTALL) --no-compile -c .venv-floors/constraints.txt \
		-e '.[embedded,mcp,otel,postgres,sentencepiece]' anthropic hypothesis openai openai-harmony pytest tiktoken
	@touch $@

test-programs: .venv/.tests
	.venv/bin/pytest -m programs -n 2 --dist loadfile

test-clients: .venv/.tests
	tests/clients/run

test-wheel: .venv/.tests
	.venv/bin/pytest -m wheel tests/test_shipping.py

# The folder that vLLM and SGLang are installed in.
export DESCANT_LIVE ?= .venv-live
LIVE_TESTS = .venv/bin/pytest -m live tests/live

test-live: .venv/.tests install-live
	$(LIVE_TESTS)

test-live-vllm test-live-sglang: test-live-%: .venv/.tests install-live
	$(LIVE_TESTS) -k $*

test-live-short: .venv/.tests install-live
	$(LIVE_TESTS) -k 'test_requirements or test_request_types or sglang-xgrammar and not test_tool_calling'

recordings: .venv/.tests install-live
	.venv/bin/python -m tests.live.record

install-live: $(DESCANT_LIVE)/.ready

$(DESCANT_LIVE)/.ready: pyproject.toml tests/live/requirements.txt
	$(PYTHON) -m venv $(DESCANT_LIVE)
	$(DESCANT_LIVE)/bin/python $(INSTALL) --no-deps --no-compile -r tests/live/requirements.txt -e .
	@touch $@

bench: .venv/.tests
	benchmarks/run

bench-masks: install-oracles
	.venv-oracles/bin/python -m benchmarks.masks

SECONDS_EACH ?= 600
fuzz: .venv/.tests
	.venv/bin/python $(INSTALL) -c constraints.txt atheris
	.venv/bin/python -m fuzz.parser $(SECONDS_EACH)
	.venv/bin/python -m fuzz.requests $(SECONDS_EACH)

# `make help` lists the targets.

# What the lab is built with: release, or dev to share the tests' build.
PROFILE ?= release
LAB = cargo build --locked --profile $(PROFILE) --bins && \
	cargo run --locked --quiet --profile $(PROFILE) --bin fanwire-lab --

.PHONY: help demo test lint services services-stop recording chaos bench drills install-services

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: ## Run a simulated fleet on the embedded store, and watch it over a WebSocket
	cargo run --locked --bin fanwire -- demo $(ARGS)

test: install-services ## Run every test, against servers of its own; ARGS go to cargo test
	cargo test --locked --workspace --no-run
	scripts/services run cargo test --locked --workspace --no-fail-fast $(ARGS)

lint: install-services ## Check with rustfmt, shellcheck and clippy
	cargo fmt --all --check
	.services/conda/bin/shellcheck .ci/run $$(find scripts -maxdepth 1 -type f)
	cargo clippy --locked --workspace --all-targets -- -D warnings

services: ## Leave Kafka, RabbitMQ, MongoDB and Redis running; `. .services/env` names them
	@scripts/services up

services-stop: ## Stop those, and delete their data
	@scripts/services down

recording: install-services ## Check the whole pipeline on FILE, a recording of vehicle positions
	$(if $(FILE),,$(error Name the recording: make recording FILE=positions.jsonl))
	$(LAB) recording "$(FILE)" $(ARGS)

chaos: install-services ## Kill and freeze every process under load, and count anomalies; try ARGS=--help
	$(LAB) chaos $(ARGS)

bench: install-services ## Measure fan-out beside the peers on PATH; try ARGS=--help
	$(LAB) bench $(ARGS)

drills: install-services ## Check long absences, reconnect storms, stalled clients and the caches; try ARGS=--help
	$(LAB) drills $(ARGS)

install-services:
	@scripts/install-services

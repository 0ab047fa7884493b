#!/bin/sh
# Takes an ONNX model from a first look to a compiled file, in this folder: command_line.sh MODEL.onnx
set -eu
model=${1:?usage: command_line.sh MODEL.onnx}

tensorkiln inspect "$model"
tensorkiln compile "$model" -o compiled.kiln
tensorkiln run compiled.kiln --reference "$model" -o outputs.npz # The comparison needs ONNX Runtime.
tensorkiln bench compiled.kiln --runs 20 --json

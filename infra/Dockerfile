# The targets cpu and gpu are the workers' images. Their context is what containers/worker-image.ts bundles.
# The targets serve and serve-cuda are a server's: docker build --file infra/Dockerfile --target serve .
# An outside engine's task copies /app and Node from the cpu target, so they may need no library but glibc and libstdc++.

FROM node:24-bookworm-slim AS nodejs

FROM nodejs AS runtime
WORKDIR /runtime
COPY package.json ./
# onnxruntime-node holds the binaries of five platforms, so only what this one needs is copied.
RUN npm install --ignore-scripts --no-audit --no-fund \
 && mkdir --parents /cpu \
 && cp --parents --recursive node_modules/onnxruntime-common \
      node_modules/onnxruntime-node/package.json \
      node_modules/onnxruntime-node/dist \
      node_modules/onnxruntime-node/bin/napi-v6/linux/x64 \
      node_modules/sharp node_modules/@img node_modules/detect-libc node_modules/semver /cpu

FROM runtime AS provider
RUN ONNXRUNTIME_NODE_INSTALL=true node node_modules/onnxruntime-node/script/install.js \
 && mkdir /gpu \
 && cp --parents node_modules/onnxruntime-node/bin/napi-v6/linux/x64/libonnxruntime_providers_cuda.so \
      node_modules/onnxruntime-node/bin/napi-v6/linux/x64/libonnxruntime_providers_shared.so /gpu

# What the CUDA provider links to, and cuDNN with NVRTC, which it loads for convolutions. No graph of ours needs cuFFT.
FROM nvidia/cuda:13.0.2-cudnn-runtime-ubuntu24.04 AS cuda
WORKDIR /usr/local/cuda/lib64
RUN mkdir /libraries \
 && cp --dereference libcudart.so.13 libcublas.so.13 libcublasLt.so.13 libcurand.so.10 \
      libnvrtc.so.13 libnvrtc-builtins.so.13.0 /usr/lib/x86_64-linux-gnu/libcudnn*.so.9 /libraries

# ffmpeg, espeak-ng and what they link to, without the graphics drivers that ffmpeg's package depends on.
FROM debian:bookworm-slim AS programs
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
# Debian keeps only the newest version of a package, so a pinned one would soon not build.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ffmpeg espeak-ng \
 && mkdir /libraries \
 && ldd /usr/bin/ffmpeg /usr/bin/ffprobe /usr/bin/espeak-ng | awk '/=> \// { print $3 }' | sort --unique \
      | xargs cp --dereference --target-directory /libraries \
 && cp --recursive /usr/lib/x86_64-linux-gnu/espeak-ng-data /libraries

FROM debian:bookworm-slim AS system
COPY --from=programs /libraries/ /usr/lib/x86_64-linux-gnu/
COPY --from=programs /usr/bin/ffmpeg /usr/bin/ffprobe /usr/bin/espeak-ng /usr/local/bin/
COPY --from=nodejs /usr/local/bin/node /usr/local/bin/

FROM system AS base
WORKDIR /app
COPY --from=runtime /cpu/ ./
RUN useradd --uid 10001 --no-create-home worker \
 && install --directory --owner worker cache \
 && ffmpeg -version \
 && ffprobe -version \
 && espeak-ng -q --ipa hello \
 && ORT_DISABLE_TELEMETRY=1 node --import onnxruntime-node --import sharp --eval 0
ENV NODE_ENV=production PILOTLIGHT_CACHE=cache
USER 10001

FROM base AS cpu
COPY package.json ./
COPY code/ code/
CMD ["node", "code/worker.js"]

# The code comes last, so that a new release pushes none of the large layers again.
FROM base AS gpu
COPY --from=cuda /libraries/ /usr/lib/x86_64-linux-gnu/
COPY --from=provider /gpu/ ./
# The driver, libcuda, comes from the host. Anything else that is missing fails the build.
RUN ldd node_modules/onnxruntime-node/bin/napi-v6/linux/x64/libonnxruntime_providers_cuda.so > /tmp/linked \
 && awk '/not found/ && $1 != "libcuda.so.1" { print; missing = 1 } END { exit missing }' /tmp/linked
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY package.json ./
COPY code/ code/
CMD ["node", "code/worker.js"]

# The stages from here on are the server's, and their context is the checkout. They come last, since a builder
# without BuildKit runs every stage before its target.
FROM nodejs AS build
WORKDIR /app
COPY .npmrc package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run prepare \
 && npm prune --omit=dev --omit=peer --ignore-scripts --no-audit --no-fund

FROM system AS serve
COPY --from=build /app/node_modules/ /app/node_modules/
COPY --from=build /app/package.json /app/LICENSE /app/
COPY --from=build /app/dist/ /app/dist/
COPY --from=build /app/kernels/ /app/kernels/
RUN useradd --uid 10001 --no-create-home --home-dir /data pilotlight \
 && install --directory --owner pilotlight /data \
 && ln --symbolic /app/dist/functions/cli/main.js /usr/local/bin/pilotlight \
 && pilotlight --help
# With a bucket as the store, keys, usage and batches lie under HOME.
ENV NODE_ENV=production HOME=/data PILOTLIGHT_STORE=/data/store PILOTLIGHT_CACHE=/data/cache \
    PILOTLIGHT_HOST=0.0.0.0 PILOTLIGHT_PORT=8000
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30s --timeout=10s \
  CMD ["node", "--eval", "fetch('http://127.0.0.1:' + process.env.PILOTLIGHT_PORT + '/health').then(({ ok }) => process.exit(ok ? 0 : 1))"]
ENTRYPOINT ["pilotlight"]
CMD ["serve"]

FROM serve AS serve-cuda
COPY --from=cuda /libraries/ /usr/lib/x86_64-linux-gnu/
COPY --from=provider /gpu/ /app/
RUN ldd /app/node_modules/onnxruntime-node/bin/napi-v6/linux/x64/libonnxruntime_providers_cuda.so > /tmp/linked \
 && awk '/not found/ && $1 != "libcuda.so.1" { print; missing = 1 } END { exit missing }' /tmp/linked
# Named, and not `auto`, so that a GPU that cannot be used is an error.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility PILOTLIGHT_DEVICE=cuda

# shellcheck shell=sh
# Serves an image of busybox from a registry on loopback, and runs the example, which is $0, on that.

mkdir -p root/bin cache
cp /bin/busybox root/bin
ln -s busybox root/bin/sh
ln -s busybox root/bin/cat
tar -cf root.tar -C root .
# To build the kernel would take minutes.
ln -s "$SKEP_CACHE/assets" cache/assets

echo "{version: 0.1, storage: {filesystem: {rootdirectory: $PWD/storage}}, http: {addr: '127.0.0.1:0'}}" > registry.yml
docker-registry serve registry.yml > registry.log 2>&1 &
registry=$!
trap 'kill $registry' EXIT
until address=$(grep -o 'listening on [0-9.:]*' registry.log); do
    kill -0 $registry
    sleep 0.1
done
image=${address##* }/busybox

skopeo --insecure-policy copy -q --dest-tls-verify=false tarball:root.tar "docker://$image"
"$0" cache "$image"

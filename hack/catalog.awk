# Prints a file-based catalog of at least `bytes` bytes, as `format` json or yaml, with keys sorted as by opm.
# Each package has an icon, a channel and 16 bundles. Most of a bundle is olm.csv.metadata, in short lines.

function out(text) {
    print text
    written += length(text) + 1
}

function words(count, text) {
    for (text = word[int(rand() * 2000)]; --count > 0;) text = text " " word[int(rand() * 2000)]
    return text
}

# Starts a line of the collection in hand.
function start(key, text) {
    if (format == "json") {
        text = (depth && !fresh ? ",\n" : depth ? "\n" : "") pad(4 * depth) (key == "" ? "" : "\"" key "\": ")
    } else {
        text = dash ? pad(2 * depth - 4) "- " : pad(2 * depth - 2)
        text = text key ":"
        dash = 0
    }
    fresh = 0
    return text
}

function pad(count) { return substr("                                                  ", 1, count) }

function put(text) {
    printf "%s", text
    written += length(text)
}

function field(key, value) {
    if (format == "json") put(start(key) "\"" value "\""); else out(start(key) " " (value ~ /^>/ ? "'" value "'" : value))
}

# An empty key opens a document or an item of a list.
function enter(key, bracket) {
    if (format == "json") put(start(key) bracket); else if (key != "") out(start(key)); else if (depth) dash = 1; else out("---")
    closer[++level] = bracket == "{" ? "}" : "]"
    deeper[level] = format == "json" || bracket == "{"
    depth += deeper[level]
    fresh = 1
}

function leave() {
    depth -= deeper[level]
    if (format == "json") put("\n" pad(4 * depth) closer[level] (depth ? "" : "\n"))
    level--
}

function property(type) {
    enter("", "{"); field("type", type); enter("value", "{")
}

function bundle(package, minor, kind, at) {
    enter("", "{")
    field("image", sprintf("registry.example/%s@sha256:%032d%032d", package, rand() * 1e9, rand() * 1e9))
    field("name", package ".v1." minor ".0"); field("package", package)
    enter("properties", "[")
    for (kind = 0; kind < 8; kind++) {
        property("olm.gvk"); field("group", package ".example.com"); field("kind", "Kind" kind); field("version", "v1")
        leave(); leave()
    }
    property("olm.package"); field("packageName", package); field("version", "1." minor ".0"); leave(); leave()
    property("olm.csv.metadata")
    enter("crdDescriptions", "{"); enter("owned", "[")
    for (kind = 0; kind < 8; kind++) {
        enter("", "{"); field("kind", "Kind" kind); enter("specDescriptors", "[")
        for (at = 0; at < 16; at++) {
            enter("", "{"); field("description", words(4)); field("displayName", words(2)); field("path", words(1)); leave()
        }
        leave(); leave()
    }
    leave(); leave()
    field("description", words(250))
    leave(); leave(); leave()
    field("schema", "olm.bundle"); leave()
}

BEGIN {
    srand(1)
    for (at = 0; at < 2000; at++) for (size = 3 + rand() * 6; size-- > 0;) word[at] = word[at] sprintf("%c", 97 + int(rand() * 26))
    do {
        package = "package-" ++packages
        enter("", "{"); field("defaultChannel", "stable")
        enter("icon", "{"); field("base64data", words(1000)); leave()
        field("name", package); field("schema", "olm.package"); leave()
        enter("", "{"); enter("entries", "[")
        for (minor = 1; minor <= 16; minor++) {
            enter("", "{"); field("name", package ".v1." minor ".0"); field("replaces", package ".v1." minor - 1 ".0")
            field("skipRange", ">=1.0.0 <1." minor ".0"); leave()
        }
        leave(); field("name", "stable"); field("package", package); field("schema", "olm.channel"); leave()
        for (minor = 1; minor <= 16; minor++) bundle(package, minor)
    } while (written < bytes)
}

import io
from fractions import Fraction

import numpy as np
import pytest

from cluster.formats.nodes_csv import read_nodes, write_nodes
from cluster.formats.text import FormatError, Source
from fairshare.algorithms.fair_tree import fair_tree
from fairshare.algorithms.listing import tree_from_listing
from fairshare.formats.dump import write_dump
from fairshare.formats.shares import read_shares
from lab.formats.openb import read_pods
from tests.support import CASES, sharewood, text

NODES = "name,cpus,memory_mib,gpus,gpu_model\nn1,64,262144,2,P100\nn2,8,32768,0,\n"
SHARES = "account,user,parent,shares\nlab,,root,1200\nlab,ann,,parent\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,deletion_time,scheduled_time\n"


def nodes(content):
    return list(read_nodes(text(content)).values())


def tree_in(source):
    return tree_from_listing(read_shares(source))[0]


def by_label(tree):
    return {
        tree.label(key): entry._replace(parent=entry.parent and tree.entries[entry.parent].name)
        for key, entry in tree.entries.items()
    }


SAVED_AS = {
    "semicolons": lambda csv: csv.replace(",", ";"),
    "tabs": lambda csv: csv.replace(",", "\t"),
    "spaces after commas": lambda csv: csv.replace(",", ", "),
    "BOM and CRLF": lambda csv: "\ufeff" + csv.replace("\n", "\r\n"),
    "title and empty rows": lambda csv: "Our lab, 2026\n\n" + csv.replace("\n", "\n,,,\n"),
    "sep line": lambda csv: "sep=;\n" + csv.replace(",", ";"),
    "capital headings": lambda csv: csv.replace(
        csv.split()[0], csv.split()[0].upper().replace("_", " ")
    ),
    "grouped digits": lambda csv: csv.replace("262144", '"262,144"').replace("1200", "1 200"),
    "decimal zeros": lambda csv: csv.replace(",64,", ",64.0,").replace("1200", "1200.00"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_csv_as_a_spreadsheet_saves_it_reads_like_a_clean_one(save):
    assert nodes(save(NODES)) == nodes(NODES)
    assert tree_in(text(save(SHARES))).entries == tree_in(text(SHARES)).entries


def test_a_totals_row_and_unknown_columns_are_left_out_with_a_warning():
    source = text(NODES.replace("gpu_model", "gpu_model,owner") + "Total,72,294912,2,\n")
    assert list(read_nodes(source).values()) == nodes(NODES)
    assert source.warnings == [
        "file: these columns are not used: owner.",
        "file: line 4 adds up the rows above it, and is left out.",
    ]
    assert nodes(NODES + "total,1,1,0,\n")[-1].name == "total"


def test_an_accent_means_the_same_however_it_is_encoded():
    assert len(tree_in(text("account,user,shares\ncaf\xe9,,1\ncafe\u0301,ann,1\n")).accounts) == 2


@pytest.mark.parametrize("separator", ",;\t")
def test_a_listing_that_a_spreadsheet_saved_keeps_its_tree(separator):
    listing = (CASES / "oddities/13_sshare_tree.txt").read_text()
    saved = listing.replace("RawShares", "Raw Shares").replace("|", separator) + separator * 8
    assert tree_in(text(saved)).entries == tree_in(text(listing)).entries


def test_openbs_column_names_mean_the_plain_ones():
    openb = "sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,P100\nn2,8000,32768,0,\n"
    first, second = nodes(openb)
    assert [first, second] == nodes(NODES)
    assert (first.cpus, [gpu.model for gpu in first.gpus]) == (64, ["P100", "P100"])
    assert (second.gpus, second.partitions) == ((), ("batch",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NODES + "n3,-4,1,0,\n", "file, line 4: cpus is -4"),
        (NODES + "n3,1.5,1,0,\n", "line 4: cpus is 1.5; it must be a whole number"),
        (NODES + "n3,1,1,99999999,x\n", "line 4: gpus is 99999999"),
        (NODES + "n3,many,1,0,\n", "line 4: cpus is 'many'"),
        (NODES + "n3,NaN,1,0,\n", "line 4: cpus is 'NaN'"),
        (NODES + "n1,1,1,0,\n", "line 4: node n1 is already on line 2"),
        (NODES + ",1,1,0,\n", "line 4: name is empty"),
        (NODES + "n\0,1,1,0,\n", "line 4: holds a NUL"),
        (NODES + "n3,1,1,0,,extra\n", "line 4: has more cells"),
        (NODES + 'n3,1,1,1,"P100\nn4,1,1,0,\n', "line 4: not valid CSV"),
        (
            "name;cpus;memory_mib\nn;4;262.144\n",
            "line 2: memory_mib is 262.144, where '.' may mark",
        ),
        (
            "name,gpus\nn,1\n",
            "line 1: the header lacks these columns: cpus or cpu_milli, memory_mib",
        ),
        ("", "is empty"),
    ],
)
def test_a_bad_nodes_file_names_its_line(content, message):
    with pytest.raises(FormatError) as refusal:
        nodes(content)
    assert message in str(refusal.value)


def test_text_that_is_not_utf8_is_refused_by_line():
    with pytest.raises(FormatError, match="line 2: not UTF-8"):
        Source.read("file", io.BytesIO(b"name\ncaf\xe9\n"))


def test_exported_nodes_hold_no_formula_and_read_back_the_same():
    original = nodes('name,cpus,memory_mib,gpus,gpu_model,labels\n=1+1,4,8,2,A|B,"x=1,ib"\n')
    assert "\n'=1+1," in write_nodes(original)
    assert nodes(write_nodes(original)) == original


def test_a_pod_that_never_ran_takes_the_median_duration():
    rows = "a,1500,9,1,460,,110,100\nb,1,9,0,0,,50,0\nc,1,9,2,1000,X|Y,900,0\nd,1,9,1,1000,,5,\n"
    pods = read_pods(text(PODS + rows))
    assert [pod.duration_s for pod in pods] == [10, 50, 900, 50]
    assert (pods[0].task.cpus, pods[0].task.gpu_milli) == (2, 460)
    assert pods[2].task.gpu_models == ("X", "Y")


def test_the_odd_dump_reads_as_slurm_reads_it():
    tree = tree_in(Source.open(CASES / "oddities/12_sacctmgr_dump.cfg"))
    entries = by_label(tree)
    assert sorted(tree.accounts) == ["arts", "bio", "geo", "root", "sci", "wing"]
    assert sum(entry.is_user for entry in entries.values()) == 6
    assert entries["account sci"].description == "faculty: science, north site"
    assert entries["account geo"].options == {"GrpTRES": "gres/gpu=8"}
    assert entries["account wing"].shares is entries["user u1 in bio"].shares is None
    assert entries["user u3 in geo"].shares == 0
    assert entries["user u2 in bio on partition teach"].shares == 1
    shares = fair_tree(tree.arrays, np.zeros(len(entries))).norm_shares
    assert [shares[tree.position[tree.accounts[name]]] for name in ("bio", "geo")] == [0.75, 0.25]


def test_the_odd_listing_is_the_same_tree_as_the_odd_dump():
    def outline(name):
        entries = by_label(tree_in(Source.open(CASES / "oddities" / name)))
        return {label: (entry.parent, entry.shares) for label, entry in entries.items()}

    assert outline("13_sshare_tree.txt") == outline("12_sacctmgr_dump.cfg")


def test_ranking_a_listing_prints_it_again():
    path = CASES / "oddities/13_sshare_tree.txt"
    printed = [
        line.split("|") for line in sharewood("rank", path, "--ties", "slurm").stdout.splitlines()
    ]
    assert ["|".join(row[:6] + row[7:]) for row in printed] == path.read_text().splitlines()


def test_a_listing_brings_each_entrys_own_usage():
    listing = read_shares(Source.open(CASES / "slurm-22.05/sshare-long-partition.psv"))
    usage = {(str(item), item.partition): item.usage for item in listing}
    assert usage["user dave in teaching", "shared"] == 191
    assert usage["account teaching", ""] == Fraction(194 - 191 - 2)


@pytest.mark.parametrize("name", ["sshare-plain.txt", "sshare-long.psv"])
def test_a_listing_that_hides_partitions_says_how_to_show_them(name):
    with pytest.raises(
        FormatError, match=r"line 1\d: user dave in teaching is listed twice; `sshare -m`"
    ):
        read_shares(Source.open(CASES / "slurm-22.05" / name))


@pytest.mark.parametrize(
    "name",
    [
        "slurm-22.05/sacctmgr-dump.cfg",
        "slurm-22.05/sacctmgr-dump-200.cfg",
        "oddities/12_sacctmgr_dump.cfg",
    ],
)
def test_export_and_then_import_gives_the_same_tree(name):
    tree = tree_in(Source.open(CASES / name))
    exported, warnings = write_dump(tree, "lab")
    assert warnings == []
    assert by_label(tree_in(text(exported))) == by_label(tree)


def test_export_replaces_what_slurm_cannot_load_and_says_so():
    odd = (CASES / "oddities/12_sacctmgr_dump_hash.cfg").read_text()
    tree = tree_in(text(odd + 'Account - quote:Description="dean\'s"\n'))
    assert by_label(tree)["account hashy"].description == "room #4"

    exported, warnings = write_dump(tree, "lab")

    assert "#" not in exported
    assert "Description='dean`s':" in exported
    assert [warning.split(" is written")[0] for warning in warnings] == [
        "The description of account hashy",
        "The description of account quote",
    ]

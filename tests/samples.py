"""The same three bags, written in each of the field's formats."""

import numpy as np
import scipy.io

BAGS = [[[1.5, 0.0], [2.0, -3.0], [0.0, 4.0]], [[5.0, 6.0]], [[7.0, 0.0], [0.0, 0.25]]]
LABELS = np.array([[1, 1], [0, 0], [0, 1]])
POSITIVE = [True, False, True]

ARFF_HEADER = """\
% A comment
@RELATION birds
@Attribute id string
@attribute 'the bag' RELATIONAL
  @attribute "low pitch" numeric
  @attribute f1 real
@END 'the bag'
"""
TEXTS = {
    "weka.arff": ARFF_HEADER
    + r"""@attribute class {0,1}
@DATA
'a, b',"1.5,0\n2,-3\n0,4",1
007, '5,6' ,0 % A comment
"it's","7,0\n0,0.25",1
""",
    "miml.arff": ARFF_HEADER
    + r"""@attribute jay {0,1}
@attribute site {north,south}
@attribute wren {0,1}
@data
a,"1.5,0\n2,-3\n0,4",1,south,1
{0 b, 1 '5,6'}
{0 c,1 "{0 7}\n{1 0.25}",4 1}
""",
    "miml.xml": '<labels xmlns="x"><label name="wren"><label name="jay"/></label></labels>',
    "headerless.csv": "1,1,1.5,0\n1,1,2,-3\n-1,2,5,6\n1.0,1,0,4\n1,3,7,0\n1,3,0,0.25\n",
    "counted.csv": "2\nid,f0,f1,jay,wren\n1,1.5,0,1,1\n1,2,-3,1,1\n1,0,4,1,1\n"
    "2,5,6,0,0\n3,7,0,0,1\n3,0,.25,0,1\n",
    "sparse.data": "6 2\n0:a:1 1:1.5\n1:a:1 1:2 2:-3\n2:a:1 2:4\n"
    "3:b:-1 1:5 2:6\n4:c:1 1:7\n5:c:+1 2:0.25\n",
    "c45.data": "1,1,1.5,0,1.\n1,2,2,-3,1.\n1,3,0,4,1.\n2,4,5,6,0.\n3,5,7,0,1.\n3,6,0,0.25,1.\n",
    "c45.names": "0,1.\nmolecule: 1,2,3.\nshape: 1,2,3,4,5,6.\n"
    "f1: continuous.\nf2: continuous. | x\n",
    "song/x_features.txt": "bag_id, [features]\n1,1.5,0\n1,2,-3\n1,0,4\n2,5,6\n3,7,0\n3,0,0.25\n",
    "song/x_bag_labels.txt": "bag_id, [labels]\n1,1,2\n2\n3,2\n",
    "song/x_instance_labels.txt": "bag_id, instance_label\n1,1\n1,-1\n1,2\n2,-1\n3,2\n3,2\n",
    "song/x_class_names.txt": "1\tJAY - Blue Jay\n2\tWREN",
    "embeddings/labels.csv": "bag,labels\nbag10,wren\nbag1,jay;wren\nbag2,\n",
}


def cell_array(matrices):
    cells = np.empty(len(matrices), object)
    for index, matrix in enumerate(matrices):
        cells[index] = np.asarray(matrix)
    return cells


def write_samples(folder):
    for name, text in TEXTS.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for name, bag in zip(("bag1", "bag2", "bag10"), BAGS, strict=True):
        np.save(folder / "embeddings" / name, bag)

    rows, owners = np.concatenate(BAGS), np.repeat([1, 2, 3], [3, 1, 2])
    truth = cell_array([np.eye(3)[columns] for columns in ([0, 2, 1], [2], [1, 1])])
    prtools = {
        "data": rows,
        "nlab": np.array([[2], [2], [2], [1], [2], [2]]),
        "lablist": np.array(["negative", "positive"]),
        "ident": {"milbag": owners[:, None]},
    }
    variables = {
        "novel": {
            "X": cell_array([np.transpose(bag) for bag in BAGS]),
            "y": truth,
            "Y": LABELS,
            "Y_backup": np.ones((3, 3)),
        },
        "nested": {"a": {"b": {"bags": cell_array(BAGS), "target": 2 * LABELS.T - 1}}},
        "pairs": {"data": np.column_stack([cell_array(BAGS), cell_array([[[1]], [[0]], [[1]]])])},
        "prtools": {"x": prtools},
    }
    for name, content in variables.items():
        scipy.io.savemat(folder / f"{name}.mat", content, do_compression=name == "nested")
    np.savez(folder / "offsets.npz", instances=rows, offsets=[0, 3, 4, 6], labels=LABELS)
    np.savez(folder / "owners.npz", X=rows, bag=owners, y=np.repeat(POSITIVE, [3, 1, 2]))
    np.savez(folder / "each.npz", *BAGS, labels=LABELS, class_names=["jay", "wren"])
    mask = np.arange(3) < np.array([[3], [1], [2]])
    cube = np.full((3, 3, 2), np.nan)
    cube[mask] = rows
    np.savez(folder / "padded.npz", X=cube, mask=mask, labels=LABELS)


MULTI_LABEL = [
    "miml.arff",
    "counted.csv",
    "song",
    "embeddings",
    "novel.mat",
    "nested.mat",
    "offsets.npz",
    "each.npz",
    "padded.npz",
]
BINARY = [
    "weka.arff",
    "headerless.csv",
    "sparse.data",
    "c45.data",
    "pairs.mat",
    "prtools.mat",
    "owners.npz",
]
